#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun --kill-on-bad-exit=1 bash -c '[ "$SLURM_PROCID" != 10 ] || exit 5; exec sleep 600' 2>/dev/null || echo failed
