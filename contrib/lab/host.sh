# What contrib/demo, tests/run and .ci/run need to know of the machine, and to install on it. Sourced.

have() { command -v "$1" >/dev/null 2>&1; }

is_root() { [ "$(id -u)" = 0 ]; }

docker_answers() { have docker && docker compose version >/dev/null 2>&1 && timeout 20 docker info >/dev/null 2>&1; }

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

install_packages() {
    is_root && have apt-get || fail "Please install these packages, then try again: $*"
    echo "Installing $*" >&2
    apt-get -qq update || : # one broken source of the machine's need not stop the rest
    DEBIAN_FRONTEND=noninteractive apt-get -qqy install --no-install-recommends "$@" >/dev/null
}

need_python() {
    have python3 || install_packages python3 ca-certificates
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || fail "Python 3.10 or later is needed."
}

need_lab_tools() {
    have debootstrap || install_packages debootstrap debian-archive-keyring
}
