# Completes ipoibd and ipoibctl. Commands and options come from --help, so they match the programs.
# shellcheck shell=bash disable=SC2034,SC2154 # bash-completion sets cur, prev, words and cword.

# One word a line, on standard input. Names come from other users, so the shell never expands them.
_ipoib_offer() {
  local word
  while IFS= read -r word; do
    [[ $word == "$cur"* && $word =~ ^[[:alnum:]_.:/@+-]+$ ]] && COMPREPLY+=("$word")
  done
  __ltrim_colon_completions "$cur"
}

_ipoib_offer_words() { _ipoib_offer < <(printf '%s\n' "$@"); }

_ipoib_offer_options() {
  _ipoib_offer < <("$@" --help 2>/dev/null | grep -Eo '^ +-[^ ]+' | grep -Eo -- '-[[:alnum:]-]+')
}

_ipoib_offer_commands() {
  _ipoib_offer < <("$@" --help 2>/dev/null | sed -En '/^Subcommands:/,/^$/s/^  ([a-z]+) .*/\1/p')
}

# KEY PROGRAM ARGUMENT...
_ipoib_offer_reported() {
  _ipoib_offer < <("$2" --json "${@:3}" 2>/dev/null | grep -o "\"$1\":\"[^\"]*" | cut -d '"' -f 4)
}

_ipoib_offer_namespaces() {
  if [[ $cur == /* ]]; then _filedir; else _ipoib_offer < <(ls /run/netns 2>/dev/null); fi
}

_ipoib_offer_fabrics() {
  _ipoib_offer < <(compgen -G "/dev/shm/ipoib-$EUID-*" | sed "s|^/dev/shm/ipoib-$EUID-|$1|")
}

# The arguments are the command that prints ipoibd's help.
_ipoib_daemon_arguments() {
  case $prev in
    --mode) _ipoib_offer_words datagram connected ;;
    --poll) _ipoib_offer_words event adaptive busy ;;
    --front) _ipoib_offer_words tap dpdk ;;
    --log-level) _ipoib_offer_words debug info warning ;;
    --netns) _ipoib_offer_namespaces ;;
    --config) _filedir ;;
    --hca)
      if [[ $cur == soft:* ]]; then
        _ipoib_offer_fabrics soft:
      else
        _ipoib_offer_reported hca ipoibctl ports
        _ipoib_offer_words soft:
        [[ ${COMPREPLY[*]} != soft: ]] || compopt -o nospace
      fi
      ;;
    *) [[ $cur != -* ]] || _ipoib_offer_options "$@" ;;
  esac
}

_ipoibd() {
  local cur prev words cword
  _init_completion -n : || return
  _ipoib_daemon_arguments "$1"
}

# WORD KEYWORD...: prints the one keyword that WORD is short for, or else WORD.
_ipoib_spell_out() {
  local keyword meant=()
  for keyword in "${@:2}"; do
    [[ $keyword != "$1"* ]] || meant+=("$keyword")
  done
  ((${#meant[@]} == 1)) || meant=("$1")
  printf '%s\n' "${meant[0]}"
}

# Fills `given` with the words so far that are not options, and `scope` with -n and -a.
_ipoibctl_read_line() {
  local index word
  for ((index = 1; index < cword; ++index)); do
    word=${words[index]}
    case $word in
      -n | -netns | --netns) scope+=(-n "${words[++index]}") ;;
      --netns=* | -a | -all | --all) scope+=("$word") ;;
      -[icsw] | --interval | --count | --snap-length | --write) ((++index)) ;;
      -*) ;;
      *) given+=("$word") ;;
    esac
  done
  ((${#given[@]} > 0)) || return 0
  # The program knows each command's other spellings.
  given[0]=$("$1" help "${given[0]}" 2>/dev/null | sed -En 's/^Usage: ipoibctl ([a-z]+).*/\1/p')
  ((${#given[@]} > 1)) || return 0
  case ${given[0]} in
    child) given[1]=$(_ipoib_spell_out "${given[1]}" add delete list) ;;
    fabric) given[1]=$(_ipoib_spell_out "${given[1]}" show set) ;;
    neigh) given[1]=$(_ipoib_spell_out "${given[1]}" show list flush) ;;
  esac
}

_ipoibctl_offer_names() { _ipoib_offer_reported name "$1" "${scope[@]}" show; }

_ipoibctl_set_arguments() {
  case $(_ipoib_spell_out "$prev" mode mtu poll log-level) in
    mode) _ipoib_offer_words datagram connected ;;
    mtu) _ipoib_offer_words auto ;;
    poll) _ipoib_offer_words event adaptive busy ;;
    log-level) _ipoib_offer_words debug info warning ;;
    *)
      _ipoib_offer_words mode mtu poll log-level
      ((${#given[@]} > 1)) || _ipoibctl_offer_names "$1"
      ;;
  esac
}

_ipoibctl_fabric_arguments() {
  case ${#given[@]}:${given[*]} in
    1:*) _ipoib_offer_words show set ;;
    2:*) if [[ $cur == soft:* ]]; then _ipoib_offer_fabrics soft:; else _ipoib_offer_fabrics ''; fi ;;
    3:fabric\ set\ *)
      _ipoib_offer < <("$1" fabric --help 2>/dev/null | sed -En 's/^  ([a-z-]+)( .*|$)/\1/p')
      ;;
    4:fabric\ set\ *\ sm) _ipoib_offer_words on off restart ;;
    4:fabric\ set\ *\ rate) _ipoib_offer_words off 100mbit 1gbit 10gbit ;;
    4:fabric\ set\ *\ congestion) _ipoib_offer_words on off ;;
    4:fabric\ set\ *\ grh) _ipoib_offer_words required optional ;;
    4:fabric\ set\ *[\ -]mtu) _ipoib_offer_words 256 512 1024 2048 4096 8192 10240 ;;
    4:fabric\ set\ *-speed) _ipoib_offer_words 10gbit 56gbit 100gbit 200gbit 400gbit 800gbit ;;
    5:fabric\ set\ *\ pkey\ *) _ipoib_offer_words off limited on ;;
  esac
}

_ipoibctl() {
  local cur prev words cword given=() scope=()
  _init_completion -n := || return
  _ipoibctl_read_line "$1"

  if [[ $prev == -n || $prev == -netns || $prev == --netns ]]; then
    _ipoib_offer_namespaces
  elif [[ ${given[0]-} == up || $prev == --hca ]]; then
    _ipoib_daemon_arguments "$1" up
  elif [[ ${given[*]:0:2} == 'child add' && ($cur == -* || $prev == --*) ]]; then
    _ipoib_daemon_arguments "$1" up
  elif [[ $prev == -w || $prev == --write ]]; then
    _filedir
  elif [[ $cur == -* && ${given[0]-} =~ ^(child|fabric)$ ]]; then
    _ipoib_offer_words --help --json --netns
  elif [[ $cur == -* ]]; then
    _ipoib_offer_options "$1" "${given[@]:0:1}"
  elif [[ $prev == dev ]]; then
    _ipoibctl_offer_names "$1"
  else
    case ${#given[@]}:${given[*]} in
      0:* | 1:help) _ipoib_offer_commands "$1" ;;
      1:ports | 1:selftest | 1:) ;;
      *:fabric | *:fabric\ *) _ipoibctl_fabric_arguments "$1" ;;
      *:set | *:set\ *) _ipoibctl_set_arguments "$1" ;;
      1:child) _ipoib_offer_words add del list ;;
      1:neigh)
        _ipoib_offer_words show flush
        _ipoibctl_offer_names "$1"
        ;;
      1:* | 2:child\ * | 2:neigh\ show | 2:neigh\ list | 2:neigh\ flush) _ipoibctl_offer_names "$1" ;;
    esac
  fi
}

complete -F _ipoibd ipoibd
complete -F _ipoibctl ipoibctl
