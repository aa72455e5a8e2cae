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

# PROGRAM REPORT KEY
_ipoib_offer_reported() {
  _ipoib_offer < <("$1" --json "$2" 2>/dev/null | grep -o "\"$3\":\"[^\"]*" | cut -d '"' -f 4)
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
    --netns) _ipoib_offer < <(ls /run/netns 2>/dev/null) ;;
    --config) _filedir ;;
    --hca)
      if [[ $cur == soft:* ]]; then
        _ipoib_offer_fabrics soft:
      else
        _ipoib_offer_reported ipoibctl ports hca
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

_ipoibctl() {
  local cur prev words cword word given=()
  _init_completion -n : || return
  for word in "${words[@]:1:cword-1}"; do
    [[ $word == -* ]] || given+=("$word")
  done

  if [[ ${given[0]-} == up ]]; then
    _ipoib_daemon_arguments "$1" up
  elif [[ ${given[*]:0:2} == 'child add' && ${#given[@]} -gt 3 ]]; then
    _ipoib_daemon_arguments "$1" up
  elif [[ $prev == --hca ]]; then
    _ipoib_daemon_arguments
  elif [[ $prev == -w || $prev == --write ]]; then
    _filedir
  elif [[ $cur == -* ]]; then
    _ipoib_offer_options "$1" "${given[@]:0:1}"
  else
    case ${#given[@]}:${given[*]} in
      0:*) _ipoib_offer_commands "$1" ;;
      1:ports | 1:selftest) ;;
      1:child) _ipoib_offer_words add del ;;
      1:fabric) _ipoib_offer_words show set ;;
      2:fabric\ *) _ipoib_offer_fabrics '' ;;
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
      2:set\ *) _ipoib_offer_words mode mtu poll ;;
      3:set\ *\ mode) _ipoib_offer_words datagram connected ;;
      3:set\ *\ mtu) _ipoib_offer_words auto ;;
      3:set\ *\ poll) _ipoib_offer_words event adaptive busy ;;
      1:* | 2:child\ *) _ipoib_offer_reported "$1" show name ;;
    esac
  fi
}

complete -F _ipoibd ipoibd
complete -F _ipoibctl ipoibctl
