#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
echo stale > "step-$SLURM_JOB_ID.txt"
srun -l -o 'step-%j.txt' hostname
srun -l -o 'step-%j.txt' --open-mode=append echo again
grep . ./*.txt
