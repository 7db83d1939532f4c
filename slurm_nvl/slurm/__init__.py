"""The only code that talks to Slurm, and the only code that knows its versions."""
