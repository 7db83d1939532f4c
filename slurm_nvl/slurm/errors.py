"""How a request to Slurm can fail."""

from slurm_nvl.errors import NvlError


class SlurmError(NvlError):
    """Slurm refused, or one of its commands failed."""


class SlurmMissingError(SlurmError):
    """This machine has no Slurm, or no configuration for it."""


class SlurmDownError(SlurmError):
    """slurmctld does not answer. What was asked of it may or may not have happened."""
