#!/bin/bash
# The parts of docs/from-kernel-ipoib.md and docs/containers.md that need the kernel's IPoIB or its
# ipvlan. The host `ours` types the pages' commands, and `linux` is its peer.
# shellcheck source=tests/hosts/pages.sh
source "$(dirname "${BASH_SOURCE[0]}")/../hosts/pages.sh"
# shellcheck source=tests/hosts/podman.sh
source "$(dirname "${BASH_SOURCE[0]}")/../hosts/podman.sh"

# The only changes to the pages: our port's name and GUID.
adapt() { sed 's|mlx5_0/1|hca1/1|; s|00:02:c9:03:00:a1:b2:c3|00:00:00:ff:fe:00:00:02|'; }

# The VM has no network, so the tools are fetched before it starts.
host_tools() {
  realpath -e "$(dirname "$(command -v ipoibd)")/../host-tools" ||
    fail "run 'tests/hosts/fetch-tools BUILD_DIRECTORY/host-tools' first"
}

# with_host_tools COMMAND...
with_host_tools() {
  # shellcheck disable=SC2016
  unshare --mount sh -ec 'mount -t overlay -o "lowerdir=$0/usr:/usr" usr /usr
    mount -t cgroup2 none /sys/fs/cgroup; exec "$@"' "$(host_tools)" "$@"
}

on_our_host() { with_host_tools nsenter --net=/run/netns/ours "$@"; }

# As on a real host, duplicate address detection is on. `linux` would keep a neighbour's old address
# for ten minutes, so it can follow only by an announcement.
start_with_the_kernels_ib0() {
  be_a_stock_host
  set_kernel_mode datagram
  at linux sysctl -qw net.ipv{4,6}.neigh.linux.{delay_first_probe_time=600,base_reachable_time=600}
  at linux ip neigh flush dev linux
  ip link set ib1 down
  ip link set ib1 netns ours name ib0
  at ours sysctl -qw net.ipv6.conf.{default,ib0}.accept_dad=1
  at ours ip -batch - <<BATCH
link set ib0 up
address add $(ipv4 ours)/24 dev ib0
address add $(ipv6 ours)/64 dev ib0
BATCH
  reaches linux ours
}

# The next check loads the module again, and so has the usual interfaces.
end_with_the_kernels_ib0() {
  at ours sysctl -qw net.ipv6.conf.default.accept_dad=0
  unload_kernel_ipoib
}

switch_to() {
  follow from-kernel-ipoib.md "Switching to $1" \
    at ours timeout "$PATIENCE" env PATH="$PATH:$(host_tools)/usr/bin" >/dev/null
}

# First by the announcement. Then by asking, which needs the groups that the other driver has left.
the_peer_follows() {
  reaches linux ours
  at linux ip neigh flush dev linux
  reaches linux ours
}

a_kernel_peer_follows_the_switch_and_the_way_back() {
  start_with_the_kernels_ib0
  switch_to ipoibd
  says 'tun type tap' at ours ip -details link show ib0
  the_peer_follows
  switch_to 'the kernel'
  says link/infiniband at ours ip link show ib0
  the_peer_follows
  end_with_the_kernels_ib0
}

# loss_during COMMAND...: the longest time without a reply to `linux`, for IPv4 and for IPv6.
loss_during() {
  local version pingers=()
  for version in ipv4 ipv6; do
    nsenter --net=/run/netns/linux ping -D -n -i 0.05 "$($version ours)" >/run/$version.replies &
    pingers+=($!)
    eventually grep -q 'bytes from' /run/$version.replies
  done
  "$@"
  reaches linux ours
  sleep 1
  kill -INT "${pingers[@]}"
  wait "${pingers[@]}"
  for version in ipv4 ipv6; do
    awk -F '[][]' -v version=$version '
      /bytes from/ { if (last && $2 - last > gap) gap = $2 - last; last = $2 }
      END { printf "  %s %.2f s", version, gap }' /run/$version.replies
  done
}

# The page's figures. It asserts no time, and runs only when it is named.
measure_the_switch() {
  start_with_the_kernels_ib0
  for _ in {1..9}; do
    for driver in ipoibd 'the kernel'; do
      printf 'to %-10s' "$driver"
      loss_during switch_to "$driver"
      echo
    done
  done
  end_with_the_kernels_ib0
}

the_kernel_leaves_the_name_free_at_boot() {
  unload_kernel_ipoib
  # rdma-core loads its modules with this program.
  echo ib_ipoib >/run/rdma.conf
  follow from-kernel-ipoib.md 'Without the kernel driver'
  /lib/systemd/systemd-modules-load /run/rdma.conf
  [[ ! -e /sys/module/ib_ipoib ]]
  rm /etc/modprobe.d/ipoibd.conf

  follow from-kernel-ipoib.md 'Beside the kernel driver'
  with_host_tools sh -ec 'mount -t tmpfs none /lib/udev/rules.d; /lib/systemd/systemd-udevd --daemon'
  # The page's port is the second, and so the kernel calls it ib1 at first.
  /lib/systemd/systemd-modules-load /run/rdma.conf
  eventually says 'link/infiniband [0-9a-f:]*:ff:fe:00:00:02 ' ip link show kib0
  with_host_tools udevadm control --exit
  rm /etc/udev/rules.d/70-kib0.rules
  unload_kernel_ipoib
}

a_container_on_ipvlan_meets_the_kernel() {
  be_a_stock_host
  modprobe ipvlan
  cp -r "$(host_tools)/etc/containers" /etc
  at ours ipoibctl up ib0 --no-wait --hca hca1 --poll event
  prepare_podman on_our_host
  follow containers.md ipvlan
  on_our_host timeout "$PATIENCE" podman run --rm --cap-add NET_RAW --network ib-ipvlan busybox \
    sh -ec "$(pings_of 30000 "$(ipv4 linux)" "$(ipv6 linux)")" >/dev/null
  at ours ipoibctl down ib0
}
