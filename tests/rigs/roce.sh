#!/bin/bash
# What the scripts that run on Soft-RoCE share, beyond checks.sh: two hosts at the ends of one
# Ethernet cable.
# shellcheck source=tests/rigs/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/checks.sh"

add_host one 1
add_host two 2

# lay_cable MTU 4|6: makes the adapters rxe0 and rxe1, with GIDs of that IP version.
lay_cable() {
  [[ ${cable:-} != "$*" ]] || return 0
  cable=$*
  [[ ! -e /sys/class/net/eth0 ]] || ip link delete eth0
  eventually not test -e /sys/class/infiniband/rxe0 -o -e /sys/class/infiniband/rxe1
  # Both ends are in one namespace, since rxe works in no other.
  sysctl -qw net.ipv6.conf.default.accept_dad=0 net.ipv4.conf.all.{accept_local,arp_ignore}=1 \
    net.ipv4.conf.{all,default}.rp_filter=0
  ip link add eth0 mtu "$1" type veth peer eth1 mtu "$1"
  for end in 0 1; do
    [[ $2 == 6 ]] || ip address add 198.51.100.$((end + 1))/24 dev eth$end
    ip link set eth$end up
    rdma link add rxe$end type rxe netdev eth$end
  done
  eventually says 'rxe0/1 +Active.*rxe1/1 +Active' ipoibctl ports
  for end in 0 1; do eventually says fe80 ip -6 address show dev eth$end; done
}

start_both() {
  start one --hca rxe0 "$@"
  start two --hca rxe1 "$@"
  subscribe one
  subscribe two
}
