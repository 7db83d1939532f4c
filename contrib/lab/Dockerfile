# The lab's software. The checkout itself is mounted when the container starts.
ARG RELEASE=26.05
ARG BASE_IMAGE
FROM ${BASE_IMAGE:-debian:trixie} AS slurm-24.11
FROM ${BASE_IMAGE:-debian:forky} AS slurm-26.05
FROM slurm-${RELEASE}

COPY install.sh software.py /usr/local/share/lab/
WORKDIR /usr/local/share/lab
RUN sh install.sh python3 "" && sh install.sh "$(python3 software.py apt '')" ""
ARG SOFTWARE
RUN apt=$(python3 software.py apt "$SOFTWARE") && sh install.sh "$apt" "$(python3 software.py pip "$SOFTWARE")"
RUN printf '#!/bin/sh\nexec python3 /opt/slurm-nvl/contrib/lab "$@"\n' >/usr/local/bin/lab \
    && chmod +x /usr/local/bin/lab

ARG RELEASE
ENV NVL_LAB_ROOT=/ NVL_LAB_RELEASE=$RELEASE NVL_LAB_SOFTWARE=$SOFTWARE
WORKDIR /
CMD ["lab", "up"]
