#!/bin/bash
# The tests take their files and commands from the manual's code blocks, so a page cannot go stale.
docs=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../docs")

# A script may replace this filter, which every block passes through.
adapt() { cat; }

# block PAGE HEADING NUMBER: that code block under the heading, counted from 1. It fails if there is
# none.
block() {
  awk -v heading="$2" -v wanted="$3" '
    /^```/ { is_code = !is_code; count += is_code && is_there; next }
    !is_code && sub(/^#+ /, "") { is_there = $0 == heading }
    is_code && is_there && count == wanted { print; found = 1 }
    END { exit !found }' "$docs/$1"
}

# follow PAGE HEADING [WRAPPER...]: does what the section says. A block that starts with a path in a
# comment is that file. Any other is commands, which run under the wrapper.
follow() {
  local index text
  for ((index = 1; ; index++)); do
    text=$(block "$1" "$2" $index | adapt) || break
    if [[ $text =~ ^#\ (/[^[:space:]]+)$'\n' ]]; then
      install -D -m 644 <(echo "$text") "${BASH_REMATCH[1]}"
    else
      "${@:3}" bash -ec "$text"
    fi
  done
  ((index > 1)) || fail "$1 has no code under '$2'"
}
