#!/bin/bash
# Boots the real systemd, udev, journald and D-Bus on a scratch host, with their stock units.
# shellcheck source=tests/rigs/checks.sh
source "$(dirname "$0")/../rigs/checks.sh"
# shellcheck source=tests/hosts/pages.sh
source "$(dirname "$0")/pages.sh"

# The only change to the pages: the soft fabric takes the place of an adapter.
adapt() { sed 's|mlx5_0/1|soft:lab|'; }

explain_failure() {
  set +e
  trap - ERR
  journal --output=short-monotonic --lines=120
  ip -details address
}

# Another machine on the fabric, which outlasts this one's reboots.
start_peer() {
  add_host peer 2
  start peer --hca soft:lab --mode connected
}

# The rest of a boot would look for disks and consoles, or replay this machine's device events.
trim_the_boot() {
  rm -rf /lib/systemd/system/*.wants
  find /lib/systemd/system-generators -mindepth 1 ! -name netplan -delete
  find /lib/udev/rules.d -type f ! -name '*-net-*' ! -name '*-nm-*' ! -name '*-ifupdown.rules' \
    ! -name 99-systemd.rules -delete
  systemd-sysusers --root=/ /usr/lib/sysusers.d/{dbus,systemd-network}.conf 2>/dev/null
  systemctl --root=/ --quiet add-wants sysinit.target systemd-{journald,udevd}.service
  systemctl --root=/ --quiet add-wants basic.target dbus.service
  systemctl --root=/ --quiet mask systemd-udev-trigger.service
}

# It returns once every unit has started.
boot() {
  # Where /dev is no devtmpfs, systemd listens to udev only if this exists when it starts.
  install -D /dev/null /run/udev/control
  # A PID namespace needs a /proc of its own.
  # shellcheck disable=SC2154
  container=scratch unshare --pid --fork --mount-proc bash -ec "$protect_sysctls; protect_sysctls /proc
    mkdir -p /sys/fs/cgroup/booted; echo 0 >/sys/fs/cgroup/booted/cgroup.procs
    exec unshare --cgroup sh -c 'umount /sys/fs/cgroup; mount -t cgroup2 cgroup /sys/fs/cgroup
      exec /lib/systemd/systemd --unit=multi-user.target'" &
  launcher=$!
  eventually says '^(running|degraded)$' booted systemctl is-system-running
  says '^running$' booted systemctl is-system-running
}

booted() { nsenter --target "$(pgrep --parent "$launcher")" --pid --mount "$@"; }
journal() { journalctl --directory=/run/log/journal --no-pager --output=cat "$@"; }

shut_down() {
  booted systemctl --no-block exit
  eventually not kill -0 "$launcher"
  find /run -mindepth 1 -maxdepth 1 ! -name log ! -name netns ! -name ipoib ! -name 'peer.*' \
    -exec rm -rf {} +
}
