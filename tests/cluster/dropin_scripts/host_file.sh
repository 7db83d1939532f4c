#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
scontrol show hostnames | awk 'NR % 2 {print; print} NR == 6' > hosts
SLURM_HOSTFILE=hosts srun -l -n7 --distribution=arbitrary hostname
