"""The process that runs on every node of a run."""
