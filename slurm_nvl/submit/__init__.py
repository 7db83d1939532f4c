"""All that happens before a job starts: sbatch's options, the slice plan, the components."""
