#!/usr/bin/env bash
# Fetches the named engines for make test-engines into .tools: docker, podman, or both. The machine's own packages stay as they are.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

has() { command -v "$1" >/dev/null; }
fail() { echo "$*" >&2; exit 1; }

# Debian's unstable programs run on its stable libc. A private apt configuration downloads them, from the machine's own mirror.
fetch_docker() {
    local prefix=$1 work=$1/apt mirror
    shift
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 2>/dev/null | grep -m1 '/debian/$') ||
        fail "The test engines' Docker comes from Debian, and apt has no Debian mirror on this machine."
    mkdir -p "$work/lists/partial"
    touch "$work/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >"$work/sources.list"
    local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none -o "Dir::Cache=$work")
    apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-)
    apt+=(-o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status")
    (
        cd "$work"
        "${apt[@]}" update
        "${apt[@]}" download "$@"
        for package in *.deb; do dpkg-deb --extract "$package" .; done
        mkdir ../bin
        mv usr/sbin/dockerd usr/bin/containerd usr/bin/containerd-shim-runc-v2 ../bin/
        find usr -type f -name docker-proxy -exec mv {} ../bin/ \;
    )
    rm -rf "$work"
    "$prefix/bin/dockerd" --version
}

fetch_podman() {
    local prefix=$1 installer
    shift
    installer=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "The test engines' Podman comes from conda-forge. Install micromamba (or mamba, or conda)," \
            "put it on PATH, and try again."
    CONDA_PKGS_DIRS=$prefix-downloads "$installer" create --yes --quiet --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >/dev/null
    rm -rf "$prefix-downloads"
    "$prefix/bin/podman" --version
}

mkdir -p .tools/engines
engines=$(realpath .tools/engines)
for name in "$@"; do
    case $name in
    docker) wanted=(docker.io containerd) ;;
    podman) wanted=(podman=5.8) ;;
    *) fail "There is no test engine $name. Name docker, podman, or both." ;;
    esac
    (
        flock 9
        [ "$(cat "$engines/$name/.installed" 2>/dev/null)" != "${wanted[*]}" ] || exit 0
        echo "Installing $name into .tools"
        rm -rf "${engines:?}/$name"
        "fetch_$name" "$engines/$name" "${wanted[@]}"
        echo "${wanted[*]}" >"$engines/$name/.installed"
    ) 9>"$engines/$name.lock"
done

# Docker, which builds the images, has usually brought the first.
packages=()
has runc || packages+=(runc)
has ip || packages+=(iproute2)
scripts/packages.sh "${packages[@]}"
