#!/bin/bash
# For the scripts that run programs under the profile of an adapter family. Source it after
# checks.sh. profiles/journal.h describes the journal and the faults.

# model FAMILY: for the daemons and the contract suites that start from now on.
model() {
  : >/run/journal
  : >/run/faults
  wrapper="env LD_PRELOAD=$(dirname "$(command -v ipoibd)")/adapter-profile.so IPOIB_PROFILE=$1"
  wrapper+=' IPOIB_PROFILE_JOURNAL=/run/journal IPOIB_PROFILE_FAULTS=/run/faults'
}

noted() { grep -qE "$1" /run/journal || { echo "nothing is '$1' in:"; sort -u /run/journal; return 1; }; }

never_noted() { ! grep -E -m 5 "$1" /run/journal || fail "the provider saw '$1'"; }

# is_refused PATTERN OPTION...
is_refused() {
  # shellcheck disable=SC2086
  refuses 2 "$1" $wrapper ipoibd x "${@:2}"
}

# HOST PEER: a short run. Both have subscribed, and HOST is in datagram mode.
carries_both_modes() {
  talk "$1" "$2"
  multicasts "$2" "$1"
  sends_a_file "$1" "$2"
  ctl "$1" set mode connected
  sends_by_rc "$1" "$2"
  sends_a_file "$1" "$2"
  never_noted '^failed'
  (($(counter "$1" failed_adapter_calls) == 0))
}
