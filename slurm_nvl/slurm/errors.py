"""How a request to Slurm can fail."""

import contextlib
from collections.abc import Callable, Iterator

from slurm_nvl.errors import NvlError


class SlurmError(NvlError):
    """Slurm refused, or one of its commands failed."""


class SlurmMissingError(SlurmError):
    """This machine has no Slurm, or no configuration for it."""


class SlurmDownError(SlurmError):
    """slurmctld does not answer. What was asked of it may or may not have happened."""


@contextlib.contextmanager
def unless_refused(note: Callable[[SlurmError], None] = lambda error: None) -> Iterator[None]:
    """For a request that one can do without. A controller that is down is still an error."""
    try:
        yield
    except SlurmDownError:
        raise
    except SlurmError as error:
        note(error)
