#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
export SRUN_CPUS_PER_TASK=2 SLURM_LABELIO=1
SLURM_NTASKS=6 SLURM_NTASKS_PER_NODE=1 srun bash -c 'echo "$(hostname) of $SLURM_NTASKS"'
