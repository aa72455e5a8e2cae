#!/bin/bash
# Lets podman run with no registry and no cgroup controllers. It writes to /etc, so it is only for a
# scratch host or a test VM.

# prepare_podman WRAPPER...: gives it an image named busybox.
prepare_podman() {
  mkdir -p /etc/cni/net.d /etc/containers /run/image/bin
  printf '%s\n' '[containers]' 'cgroups = "disabled"' 'default_ulimits = []' 'log_driver = "none"' \
    'apparmor_profile = "unconfined"' '[engine]' 'cgroup_manager = "cgroupfs"' \
    'events_logger = "none"' 'runtime = "crun"' >/etc/containers/containers.conf
  printf '%s\n' '[storage]' 'driver = "vfs"' 'graphroot = "/run/podman-images"' \
    'runroot = "/run/podman-state"' >/etc/containers/storage.conf
  follow containers.md podman
  cp /bin/busybox /run/image/bin
  for applet in grep ip ping sh sleep; do ln -sf busybox /run/image/bin/$applet; done
  tar -C /run/image -cf /run/image.tar .
  "$@" podman import --quiet /run/image.tar busybox >/dev/null
}

# pings_of SIZE ADDRESS...: a script for a container, which ends once each address has answered.
pings_of() {
  echo "for address in ${*:2}; do until ping -q -c 1 -W 1 -s $1 \$address; do sleep 0.1; done; done"
}
