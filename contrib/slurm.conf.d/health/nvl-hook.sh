#!/bin/sh
# Prolog, Epilog and HealthCheckProgram in one, since Slurm gives them no arguments.
# Slurm drains a node when one of the first two fails, so a broken nvl must not fail them.
hook=/usr/local/bin/nvl-hook

# For NVL_CONFIG, which a configless cluster needs, and NVL_SITE_HEALTH_CHECK.
if [ -r /etc/default/nvl ]; then
    set -a
    . /etc/default/nvl
    set +a
fi

case ${SLURM_SCRIPT_CONTEXT:-} in
prolog_slurmd)
    case $("$hook" prolog) in refused:*) exit 1 ;; esac
    ;;
epilog_slurmd)
    "$hook" epilog
    ;;
*)
    if [ -n "${NVL_SITE_HEALTH_CHECK:-}" ]; then "$NVL_SITE_HEALTH_CHECK" & fi
    "$hook" periodic
    wait
    ;;
esac
exit 0
