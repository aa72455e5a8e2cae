#!/bin/bash
# Checks of `ipoibctl doctor` that need bonding, ipvlan or the kernel's IPoIB.
# infiniband-checks sources this.

# doctor_says HOST STATUS PATTERN ARGUMENT...
doctor_says() {
  local output status=0
  output=$(at "$1" ipoibctl doctor "${@:4}" 2>&1) || status=$?
  [[ $status == "$2" && $output =~ $3 ]] && return
  echo "doctor ${*:4} gave status $status, and did not say '$3' but: $output"
  return 1
}

doctor_knows_the_kernels_interface() {
  be_a_stock_host
  doctor_says linux 2 "failed +daemon +it is the kernel's.*docs/from-kernel-ipoib.md" linux
  doctor_says linux 0 "ok +sm .*linux:.*skipped +daemon +it is the kernel's"
}

doctor_judges_a_bond() {
  be_a_stock_host
  modprobe -a bonding ipvlan
  add_host bonded 7
  add_host pod 8
  local peer n
  peer=$(ipv4 linux)
  for n in 1 2; do
    ipoibd slave$n --netns bonded --hca hca$n --poll event 2>/run/slave$n.log &
    # shellcheck disable=SC2034  # `stop` reads it.
    daemon["slave$n"]=$!
  done
  for n in 1 2; do eventually says '"carrier":true' at bonded ipoibctl -j show slave$n; done
  at bonded ip -batch - <<BATCH
link add lacp up type bond mode 802.3ad
link add bond7 up mtu 2044 type bond mode active-backup miimon 0
link set slave1 down
link set slave2 down
link set slave1 master bond7
link set slave2 master bond7
BATCH
  doctor_says bonded 2 'failed +bond +lacp is in mode 802.3ad' lacp
  eventually doctor_says bonded 2 'no link monitor.*ip link set bond7 type bond miimon 100' slave2
  at bonded ip -batch - <<BATCH
link set bond7 type bond miimon 100
link add link bond7 name pod netns pod type ipvlan mode l2
BATCH
  at pod ip link set pod up
  eventually doctor_says bonded 0 'skipped +route +bond7 needs no address' slave1 "$peer"

  at bonded ip address add "$(ipv4 bonded)/24" dev bond7
  eventually doctor_says bonded 0 \
    'slave1 is active, slave2 is backup.*active slave.*answers ARP.*backup slave.*answers ARP' \
    bond7 "$peer"

  at bonded ip -batch - <<BATCH
link set slave1 down
link set slave2 down
BATCH
  eventually doctor_says bonded 2 'bond7 has no live slave.*the interface is down' bond7
  stop slave1 slave2
  ip netns delete pod
  ip netns delete bonded
}
