#!/bin/bash
# What the scripts that run inside ib-guest share, beyond checks.sh. The host `linux` is the kernel's
# ib_ipoib on hca0, and `ours` is our daemon on hca1.
# shellcheck source=tests/rigs/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/checks.sh"

readonly OUR_PORT=fe80::ff:fe00:2
readonly BROADCAST=ff12:401b:ffff::ffff:ffff ALL_NODES=ff12:601b:ffff::1

add_host ours 1
add_host linux 2
add_host second 3

# ib_ipoib can leave a queue pair behind, with a warning, if it is unloaded as a connection closes.
close_kernel_connections() {
  at linux ip link set linux down 2>/dev/null || return 0
  for _ in {1..100}; do
    [[ $(rdma resource show qp type RC) == *ib_ipoib* ]] || break
    sleep 0.1
  done
}

unload_kernel_ipoib() {
  close_kernel_connections
  for module in ib_ipoib rdma_ucm rdma_cm ib_cm; do
    [[ ! -e /sys/module/$module ]] || rmmod $module
  done
}

# raise_kernel_host HOST INTERFACE
raise_kernel_host() {
  ip link set "$2" netns "$1" name "$1"
  at "$1" sysctl -qw "net/ipv6/conf/$1/keep_addr_on_down=1"
  at "$1" ip -batch - <<BATCH
link set $1 up
address add $(ipv4 "$1")/24 dev $1
address add $(ipv6 "$1")/64 dev $1 nodad
BATCH
  subscribe "$1"
}

load_kernel_ipoib() {
  modprobe ib_ipoib
  raise_kernel_host linux ib0
}

be_a_stock_host() {
  [[ ! -e /sys/module/ib_ipoib || ! -e /sys/module/rdma_ucm ]] || return 0
  unload_kernel_ipoib
  modprobe rdma_ucm
  load_kernel_ipoib
}

set_kernel_mode() {
  write_ipoib_mode linux "$1"
  [[ $1 == datagram ]] || at linux ip link set linux mtu 65520
  # What it has learnt of the path MTU would hide what the mode can do.
  forget_path_mtus linux
}

# shellcheck disable=SC2120
sm_restart() {
  sm_stop
  sm_start "$@"
}

# set_partitions LINE...: those of OpenSM's partitions.conf, besides the default partition.
set_partitions() {
  printf '%s\n' 'Default=0x7fff, ipoib: ALL=full;' "$@" >/run/partitions
  kill -HUP "$(</run/opensm.pid)"
}

# edit_paths HOP_LIMIT PATH_BITS, in the SA's answers from now on.
edit_paths() {
  echo "$1" >/sys/module/rdma_rxe/parameters/path_hop_limit
  echo "$2" >/sys/module/rdma_rxe/parameters/path_bits
}

# has_pkey ADAPTER KEY
has_pkey() { grep -qx "$2" "/sys/class/infiniband/$1"/ports/1/pkeys/*; }

# Each of our port's memberships, as "MGID JOIN_STATE". saquery asks only once.
memberships() {
  saquery -C hca0 --smkey 1 --timeout 5000 MCMR | sed -E 's/\.{2,}/ /' |
    awk -v port=$OUR_PORT '$1 == "MGID" { mgid = $2 } $1 == "PortGid" { ours = $2 == port }
      $1 == "JoinState" && ours { print mgid, $2 }'
}

is_member() {
  local all
  all=$(memberships)
  for mgid in "$@"; do
    [[ $all =~ $mgid\ 0x[19] ]] || { echo "not in $mgid, but in: $all"; return 1; }
  done
}

is_in_none_of() {
  local all
  all=$(memberships) || return 1
  for mgid in "$@"; do [[ ! $all =~ $mgid\  ]] || { echo "still in $mgid"; return 1; }; done
}

is_no_full_member_of() {
  local all
  all=$(memberships) && [[ ! $all =~ $1\ 0x[19] ]]
}

has_no_memberships() {
  local all
  all=$(memberships) && echo "$all" && [[ -z $all ]]
}

# A new subnet manager has forgotten whatever earlier checks left.
forget_memberships() {
  sm_restart
  eventually has_no_memberships
}

# The MGIDs of HOST's own groups, and of its solicited-node group.
mgids_of() {
  local n=${number[$1]}
  echo "ff12:401b:ffff::f01:10$n" "ff12:601b:ffff::1:$n" "ff12:601b:ffff::1:ff00:$n"
}

# The switch keeps its table while a new subnet manager starts, so the SA is asked as well.
hears_multicast() {
  # shellcheck disable=SC2046
  eventually is_member $BROADCAST $ALL_NODES $(mgids_of "$1")
  multicasts linux "$1"
}

# A systemd that knows only our units and the one that they want.
start_systemd() {
  mkdir -p /run/units /etc/ipoib
  cp "$(dirname "$0")"/../../packaging/*.service /lib/systemd/system/modprobe@.service /run/units
  for target in sysinit basic shutdown; do echo '[Unit]' >/run/units/$target.target; done
  # The unit hides /home, where the build may be.
  cp "$(command -v ipoibd)" /usr/local/bin
  mount -t cgroup2 none /sys/fs/cgroup
  container=rig SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH='' unshare --pid --fork \
    --mount-proc /lib/systemd/systemd --unit=basic.target --log-target=kmsg &
  launcher=$!
  eventually systemctl is-active basic.target
}

systemctl() { nsenter --target "$(pgrep --parent "$launcher")" --pid --mount systemctl "$@"; }
