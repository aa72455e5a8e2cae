#!/bin/bash
# What the scripts that run inside a VM share. Their usage is: SCRIPT BIN_DIRECTORY [CHECK...]
#
# A host is a network namespace with one IPoIB interface, named after it. Nothing sleeps for a fixed
# time: `eventually` tries again until a limit that only a broken link should reach.
set -Eeuo pipefail
PATH=$1:$PATH
shift
chosen=("$@")

declare -ri PATIENCE=${PATIENCE:-120} FILE_SIZE=3000000
declare -A daemon number

fail() {
  echo "FAILED: $*"
  exit 1
}

# The logs of the daemons that are still running, and what they know.
explain_failure() {
  set +e
  trap - ERR
  for host in "${!daemon[@]}"; do
    echo "--- $host"
    tail -n 40 "/run/$host.log"
    for report in show conns groups paths; do ctl "$host" $report; done
    ctl "$host" stats | grep -v ' 0$'
  done
  dmesg | tail -n 10
}

run_checks() {
  trap 'echo "FAILED at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND"' ERR
  trap '(($? == 0)) || explain_failure' EXIT
  ((${#chosen[@]})) || chosen=("$@")
  for check in "${chosen[@]}"; do
    local started=$SECONDS
    echo "[ RUN      ] $check"
    $check
    echo "[       OK ] $check ($((SECONDS - started)) s)"
  done
}

eventually() {
  local limit=$((SECONDS + PATIENCE))
  until "$@" >/run/last-try 2>&1; do
    ((SECONDS < limit)) || fail "never true: $* ($(</run/last-try))"
    sleep 0.1
  done
}

not() { ! "$@"; }

# says PATTERN COMMAND...
says() {
  local output
  output=$("${@:2}" 2>&1) || true
  [[ $output =~ $1 ]] || { echo "'${*:2}' did not say '$1' but: $output"; return 1; }
}

# refuses STATUS PATTERN COMMAND...: it ends with that status and that one line.
refuses() {
  local output status=0
  output=$(timeout $PATIENCE "${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output =~ $2 && $output != *$'\n'* ]] ||
    fail "'${*:3}' gave status $status and: $output"
}

at() { nsenter --net="/run/netns/$1" "${@:2}"; }
ctl() { at "$1" ipoibctl "$2" "$1" "${@:3}"; }
ipv4() { echo "192.0.2.${number[$1]}"; }
ipv6() { echo "2001:db8::${number[$1]}"; }

counter() {
  [[ $(ctl "$1" stats -j) =~ \"$2\":([0-9]+) ]]
  echo "${BASH_REMATCH[1]}"
}

# add_host NAME NUMBER
add_host() {
  number[$1]=$2
  ip netns add "$1"
  at "$1" sysctl -qw net.ipv6.conf.default.accept_dad=0 net.ipv4.icmp_echo_ignore_broadcasts=0
}

# launch HOST OPTION...: a caller may set `poll`, and `wrapper` to a command to run it under.
launch() {
  ${wrapper:-} ipoibd "$1" --netns "$1" --address "$(ipv4 "$1")/24" --poll "${poll:-event}" "${@:2}" \
    2>"/run/$1.log" &
  daemon[$1]=$!
}

has_carrier() { says '"carrier":true' ctl "$1" show -j; }
lacks_carrier() { says "NO CARRIER.*$2" ctl "$1" show; }

start() {
  launch "$@" --address "$(ipv6 "$1")/64"
  eventually has_carrier "$1"
}

# ends HOST STATUS
ends() {
  local status=0
  eventually not kill -0 "${daemon[$1]}"
  wait "${daemon[$1]}" || status=$?
  ((status == $2)) || fail "the daemon of $1 ended with status $status"
  unset "daemon[$1]"
}

stop() {
  for host in "$@"; do kill "${daemon[$host]}"; done
  for host in "$@"; do ends "$host" 0; done
}

# write_ipoib_mode HOST MODE, for the kernel's driver. Through netlink that fails with EBUSY
# whenever another process asks for the RTNL lock meanwhile, and releases that process's lock.
write_ipoib_mode() { ip netns exec "$1" tee "/sys/class/net/$1/mode" <<<"$2" >/dev/null; }

forget_path_mtus() {
  for version in -4 -6; do at "$1" ip $version route flush cache; done
}

# pings HOST ADDRESS [OPTION...]: until the first reply, whose payload it checks too.
pings() {
  local output
  output=$(at "$1" ping -n -c 1 -i 0.25 -w 2 -p 5aa501 "${@:3}" "$2" 2>&1) || output+=' wrong'
  [[ $output == *wrong* ]] || return 0
  echo "$output"
  return 1
}

# reaches FROM TO [PING_OPTION...], by both IP versions.
reaches() {
  eventually pings "$1" "$(ipv4 "$2")" "${@:3}"
  eventually pings "$1" "$(ipv6 "$2")" "${@:3}"
}

# With every cache empty, so that FROM has to ask by ARP and by neighbour discovery.
resolves() {
  for host in "$1" "$2"; do at "$host" ip neigh flush dev "$host"; done
  reaches "$1" "$2"
}

# After an outage: first with whatever the hosts have cached, and then with nothing.
recovers() {
  reaches "$1" "$2"
  reaches "$2" "$1"
  resolves "$1" "$2"
}

# Groups that only HOST is in.
groups_of() { echo "239.1.1.${number[$1]}" "ff05::1:${number[$1]}"; }

# The sockets only hold the memberships, until the VM ends. The host answers pings by itself.
subscribe() {
  local four six
  read -r four six < <(groups_of "$1")
  at "$1" socat -u "UDP4-RECV:5002,reuseaddr,ip-add-membership=$four:$1" /dev/null &
  at "$1" socat -u "UDP6-RECV:5003,reuseaddr,ipv6-join-group=[$six]:$1" /dev/null &
}

start_subscribed() {
  start "$@"
  subscribe "$1"
}

multicasts() {
  for group in $(groups_of "$2"); do eventually pings "$1" "$group" -I "$1"; done
}

sends_a_file() {
  [[ -e /run/sent ]] || head -c $FILE_SIZE /dev/urandom >/run/sent
  at "$2" timeout $PATIENCE socat -u TCP-LISTEN:5001,reuseaddr CREATE:/run/received &
  local receiver=$!
  at "$1" timeout $PATIENCE socat -u -b 65536 /run/sent "TCP:$(ipv4 "$2"):5001,retry=600,interval=0.1"
  wait $receiver
  cmp /run/sent /run/received
}

# Everything that a link must carry, in both directions. Both hosts must have subscribed.
carries_everything() {
  local from to
  for direction in "$1 $2" "$2 $1"; do
    read -r from to <<<"$direction"
    resolves "$from" "$to"
    reaches "$from" "$to" -s 30000
    multicasts "$from" "$to"
    sends_a_file "$from" "$to"
  done
}

# A short form of carries_everything: each host asks for the other, and sends it more than an MTU.
talk() {
  resolves "$1" "$2"
  at "$2" ip neigh flush dev "$2"
  reaches "$2" "$1" -s 30000
}

# sends_by_rc FROM TO: one packet that no datagram could hold, and an answer.
sends_by_rc() { eventually pings "$1" "$(ipv4 "$2")" -M 'do' -s 60000; }

# passes_contract COUNT STACK PORT PORT. The count keeps a new skip from going unseen.
passes_contract() {
  local output status=0
  output=$(IPOIB_CONTRACT="${*:2}" ${wrapper:-} contract_tests --gtest_brief=1) || status=$?
  [[ $status == 0 && $output == *"PASSED  ] $1 tests"* ]] || fail "$output"
}

# passes_selftest PATTERN OPTION...: its report in JSON has the pattern.
passes_selftest() {
  local report
  report=$(${wrapper:-} ipoibctl -j selftest "${@:2}") || fail "the self-test gave: $report"
  says "^\{\"passed\":true,.*$1" echo "$report"
}
