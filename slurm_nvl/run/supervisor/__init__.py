"""The one process that decides for a run."""
