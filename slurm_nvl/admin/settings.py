"""Reading defrag's section of nvl.yaml."""

from slurm_nvl.policy.defrag.settings import DefragSettings
from slurm_nvl.settings import load_section


def load_defrag_settings() -> DefragSettings:
    return load_section("defrag", DefragSettings)
