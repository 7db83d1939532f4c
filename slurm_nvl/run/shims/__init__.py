"""Stand-ins for Slurm's commands, first on the script's PATH, so that a run looks like an ordinary job."""

PROGRAMS = ("srun", "scontrol", "squeue", "sbatch", "bypassed")
