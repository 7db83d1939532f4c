#!/bin/sh
# Usage: install.sh "APT PACKAGES" "PIP PACKAGES". Runs inside a new root or an image build, never on a host.
set -eu

apt_install() {
    DEBIAN_FRONTEND=noninteractive apt-get -qy -o Acquire::Retries=3 install --no-install-recommends "$@"
}

main() {
    apt=$1 pip=$2
    [ -z "$pip" ] || apt="$apt python3-pip"
    if [ "$(dpkg-query -W -f '${db:Status-Status}\n' $apt 2>&1 | sort -u)" != installed ]; then
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d # start no daemon
        chmod +x /usr/sbin/policy-rc.d
        printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/doc/*' 'path-exclude=/usr/share/locale/*' \
            >/etc/dpkg/dpkg.cfg.d/lab
        # A new root comes with its package lists. An image has none, and old ones name files that are gone.
        apt_install $apt || { apt-get -q update && apt_install $apt; }
        apt-get clean
    fi
    [ -z "$pip" ] || python3 -m pip install --break-system-packages --no-cache-dir $pip
}

main "$@" </dev/null
