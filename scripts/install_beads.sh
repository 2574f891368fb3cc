#!/usr/bin/env bash
# Installs what tests_extra/test_beads.py needs and the machine lacks: MariaDB and jq from Debian,
# and Beads from conda-forge into a cache folder. Prints the folder that holds `bd`.
set -euo pipefail

version=0.62.0
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/agent-mail-adapter/beads-$version
PATH=$PATH:/usr/sbin

fail() { echo "install_beads.sh: $*" >&2; exit 1; }
is_beads() { [[ $("$1" --version 2>/dev/null) == "bd version $version"* ]]; }

packages=()
command -v mariadbd >/dev/null || packages+=(mariadb-server)
command -v jq >/dev/null || packages+=(jq)
if ((${#packages[@]})); then
    command -v apt-get >/dev/null || fail "install ${packages[*]}: this machine has no apt-get"
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update >&2
    "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >&2
fi

if is_beads bd; then
    dirname "$(command -v bd)"
    exit
fi
if ! is_beads "$prefix/bin/bd"; then
    command -v micromamba >/dev/null ||
        fail "put bd $version on PATH, or install micromamba so that it can be fetched"
    micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "beads=$version" >&2
    is_beads "$prefix/bin/bd" || fail "$prefix/bin/bd does not run as version $version"
fi
echo "$prefix/bin"
