#!/bin/bash
# What the benchmarks share. A host is a number, and a network namespace with one interface.
# They run from the top of the source, once tests/bench/run has built their programs.
set -euo pipefail

readonly rounds=${ROUNDS:-5} seconds=${SECONDS_EACH:-2}
readonly name=ipoib-bench-$$ bin=$PWD/build/bench/bin
read -ra daemon_options <<<"${IPOIBD_OPTIONS:-}"
hosts=()
started=()
daemons=()
kernel=any

fail() {
  echo "tests/bench/run: $2" >&2
  exit "$1"
}

address() { echo "192.0.2.$(($1 + 1))"; }
on() { ip netns exec "${hosts[$1]}" "${@:2}"; }
ctl() { on "$1" "$bin/ipoibctl" --json "$2" "n$1" "${@:3}"; }

start_on() {
  ip netns exec "${hosts[$1]}" "${@:2}" >/dev/null &
  started+=($!)
}

wait_until() {
  for _ in {1..200}; do
    "$@" &>/dev/null && return
    sleep 0.05
  done
  fail 2 "gave up waiting for: $*"
}

reach() { wait_until on "$1" ping -c 1 -W 0.2 "$(address "$2")"; }
is_listening() { on "$1" ss -Hltun "sport = $2" | grep -q .; }

serve_iperf() {
  start_on "$1" iperf3 --server 2>/dev/null
  wait_until is_listening "$1" 5201
}

tear_down() {
  local host
  if ((${#started[@]})); then
    kill "${started[@]}" 2>/dev/null || true
    wait "${started[@]}" || true
  fi
  for host in "${hosts[@]}"; do ip netns delete "$host" 2>/dev/null || true; done
  hosts=() started=() daemons=() kernel=any
}

trap tear_down EXIT

add_host() {
  hosts[$1]=$name-$1
  ip netns add "${hosts[$1]}"
}

# add_daemon HOST OPTION... `kernel` is `pushing` or `dropping` for a TAP with or without
# back-pressure.
add_daemon() {
  local preload=
  [[ $kernel != dropping ]] || preload=$PWD/build/bench/tests/system/libno_back_pressure.so
  add_host "$1"
  start_on "$1" env LD_PRELOAD="$preload" "$bin/ipoibd" "n$1" --hca "soft:$name" \
    --address "$(address "$1")/24" --log-level warning "${@:2}" "${daemon_options[@]}"
  daemons[$1]=$!
  [[ $kernel != any ]] || return 0
  wait_until ctl "$1" show
  ctl "$1" show | jq -e ".[0] | .host_rings > 1 and .back_pressure == (\"$kernel\" == \"pushing\")" >/dev/null ||
    fail 2 "the TAP has one ring, or is not $kernel; this benchmark needs Linux 7.3 and eBPF"
}

# set_up LINK [OPTION...] joins hosts 0 and 1.
set_up() {
  local side
  if [[ $1 == connected || $1 == datagram ]]; then
    for side in 0 1; do add_daemon $side --mode "$@"; done
  else
    add_host 0
    add_host 1
    case $1 in
      veth) on 0 ip link add n0 type veth peer name n1 ;;
      floor) start_on 0 "$bin/tap_floor" n0 n1 ;;
      spinning) start_on 0 "$bin/tap_floor" n0 n1 --spin ;;
      *) fail 1 "there is no link '$1'" ;;
    esac
    wait_until on 0 ip link set n1 netns "${hosts[1]}"
    for side in 0 1; do
      wait_until on $side ip address add "$(address $side)/24" dev n$side
      on $side ip link set n$side mtu 65520 up
    done
  fi
  reach 0 1
}

# received_by_iperf ADDRESS [OPTION...]: the Gbit/s from host 0 that reach the program there.
received_by_iperf() {
  on 0 iperf3 --json --time "$seconds" --client "$@" | jq -e '.end.sum_received.bits_per_second / 1e9'
}

sent_by_first() { on 0 cat /sys/class/net/n0/statistics/tx_bytes; }

# time_pings HOST COUNT: from host 0, as JSON, the median in ms, how many were lost, and the Gbit/s
# that its interface carried meanwhile.
time_pings() {
  local -r before=$(sent_by_first) since=$EPOCHREALTIME
  { on 0 ping -n -c "$2" -i 0.01 -W 1 "$(address "$1")" || true; } |
    sed -En 's/.*time=([0-9.]+).*/\1/p' |
    jq -sc -L tests/bench "include \"report\"; {ping: (if . == [] then 1000 else median end), lost: ($2 - length)}"
  jq -n "{load_gbit: (($(sent_by_first) - $before) * 8e-9 / ($EPOCHREALTIME - $since))}"
}

# Of host 0, in its daemon, its rings and its qdiscs.
dropped_percent() {
  ctl 0 stats | jq '([to_entries[] | select(.key | startswith("tx_drop_")).value] | add) as $all
    | {dropped_percent: (100 * $all / (.tx_host_frames + .tx_drop_host_queue))}'
}

# Prints the directories in /proc of a host's daemon and of its helper.
processes_of() { printf '/proc/%s\n' "${daemons[$1]}" "$(pgrep -P "${daemons[$1]}")"; }

# Prints the CPU time of each of their threads, in nanoseconds.
thread_times() {
  local process
  for process in $(processes_of "$1"); do cut -d ' ' -f 1 "$process"/task/*/schedstat; done
}

# report FILTER FILE
report() { jq -rs -L tests/bench "include \"report\"; $1" "$2" | column -t -s $'\t'; }

# in_rounds NAME COMMAND CASE... prints a table of the figures that COMMAND gives for each case, as
# a JSON object. Rounds are interleaved, so that a change in the machine's speed touches all alike.
in_rounds() {
  local round each words
  for ((round = 0; round < rounds; ++round)); do
    for each in "${@:3}"; do
      read -ra words <<<"$each"
      "$2" "${words[@]}" >build/bench/round.json
      tear_down
      jq -sc --arg link "$each" '{$link} + add' build/bench/round.json
    done
  done >"build/bench/$1.json"
  report figures_table "build/bench/$1.json"
}
