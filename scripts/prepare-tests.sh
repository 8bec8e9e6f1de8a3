#!/usr/bin/env bash
# Fetches the programs that the tests drive, and builds the default image before the workers all need it.
# With --fast, only what make test-fast needs.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:$PWD/.tools/bin

has() { command -v "$1" >/dev/null; }

# Installing nginx would start a web server on port 80, so only its program is taken from the package.
unpack_nginx() {
    echo "Unpacking nginx into .tools"
    local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/.tools/nginx/lists" -o "Dir::Cache=$PWD/.tools/nginx")
    apt+=(-o "APT::Sandbox::User=$(id -un)")
    mkdir -p .tools/bin .tools/nginx/lists/partial
    (
        cd .tools/nginx
        "${apt[@]}" update || true
        # Before Debian 12 and Ubuntu 24.04, the package `nginx` holds no program.
        "${apt[@]}" download nginx nginx-light
        for package in *.deb; do dpkg-deb --extract "$package" .; done
        mv usr/sbin/nginx ../bin/
    )
    rm -rf .tools/nginx
}

has uv || scripts/uv.sh --version

packages=()
has git || packages+=(git)
if [ "$(uname)" = Linux ]; then
    has bwrap || packages+=(bubblewrap)
    has rg || packages+=(ripgrep)
    has getfattr || packages+=(attr)
fi
if [ "${1:-}" = --fast ]; then
    [ ${#packages[@]} -eq 0 ] || scripts/packages.sh "${packages[@]}"
    exit
fi
if [ "$(uname)" = Linux ]; then
    has chromium || has chromium-browser || has google-chrome || packages+=(chromium)
    has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || packages+=(postgresql)
    has strace || packages+=(strace)
    # A local sandbox sees the programs in /usr and no others.
    [ -x /usr/bin/python3 ] || packages+=(python3)
fi

engine=false
if .venv/bin/python scripts/engine.py answers; then
    engine=true
    if has apt-get; then
        has busybox && ! ldd "$(command -v busybox)" >/dev/null 2>&1 || packages+=(busybox-static)
        has docker-compose || docker compose version >/dev/null 2>&1 || packages+=(docker-compose)
    fi
fi

if [ ${#packages[@]} -gt 0 ] && ! scripts/packages.sh "${packages[@]}"; then
    echo "Or run .venv/bin/pytest, which skips the tests that need them." >&2
    exit 1
fi
if ! has nginx && has apt-get; then
    unpack_nginx
fi
if $engine; then
    .venv/bin/python scripts/engine.py prepare
fi
