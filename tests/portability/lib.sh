#!/bin/bash
# What the scripts beside it share. They source it from the top of the tree.

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/ipoib-portability
readonly debian_13=$cache/debian-13 builds=$PWD/build/portability
# CMake's own variable, which also reaches the builds in a container.
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export CMAKE_CXX_COMPILER_LAUNCHER=ccache

fail() {
  echo "${0##*/}: $*" >&2
  exit 2
}

# prepare GROUP...: installs those groups of packages, and waits for any other run of these scripts.
prepare() {
  ((EUID == 0)) || fail "it installs packages; run it with sudo"
  packaging/install-dependencies "$@"
  mkdir -p "$cache" "$builds"
  exec 9>"$cache/lock"
  flock 9
}

# bootstrap DIRECTORY SUITE [MMDEBSTRAP-OPTION ...], unless the directory is there.
bootstrap() {
  [[ ! -d $1 ]] || return 0
  local mirror
  # shellcheck disable=SC2016  # This is apt's field.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Identifier: Packages' 'Label: Debian' | sed -n 1p)
  [[ -n $mirror ]] || fail "apt knows no Debian mirror; run apt-get update"
  echo "Bootstrapping $2 in $1"
  rm -rf --one-file-system "$1.new"
  mmdebstrap --quiet --mode=root --aptopt='Acquire::Retries "3"' "${@:3}" "$2" "$1.new" "$mirror"
  mv "$1.new" "$1"
}

# Runs a command in Debian 13. It sees this tree at /src, with a build directory of its own.
in_debian_13() {
  local scope=()
  [[ -d /run/systemd/system ]] || scope=(--keep-unit)
  bootstrap "$debian_13" trixie --variant=apt --include=ccache,dbus,kmod,systemd-sysv
  mkdir -p "$builds/debian-13"
  systemd-nspawn --quiet --directory="$debian_13" --register=no "${scope[@]}" --pipe --timezone=off \
    --bind-ro="$PWD:/src" --bind="$builds/debian-13:/src/build" --chdir=/src \
    --setenv=CMAKE_BUILD_PARALLEL_LEVEL --setenv=CMAKE_CXX_COMPILER_LAUNCHER "$@"
}
