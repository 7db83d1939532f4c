# The tests' virtual environment, for tests/run and .ci/run. Sourced from the top of the checkout.
. contrib/lab/host.sh
PATH=$PATH:/usr/sbin:/sbin

# One for each user, so that a run under sudo does not spoil the next one without.
venv=${NVL_TEST_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/slurm-nvl/venv-$(id -u)-$(pwd -P | cksum | cut -d ' ' -f 1)}

need_venv() {
    need_python
    if ! cmp -s pyproject.toml "$venv/pyproject.toml"; then
        echo "Setting up $venv" >&2
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        python3 -m venv "$venv"
        "$venv/bin/python" -m pip install --quiet --editable '.[dev]'
        cp pyproject.toml "$venv/pyproject.toml"
    fi
    PATH=$venv/bin:$PATH
}
