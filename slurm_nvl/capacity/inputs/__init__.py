"""Jobs and faults as sites have them: from Slurm, from logs and from files."""
