#!/bin/bash
#SBATCH -N 6 --segment 3
#SBATCH --exclusive --gres=gpu:4 --mem=0
##SBATCH -N 600
#SBATCH --export=NONE --comment="a sweep"
env | grep -E '^(SLURM|CUDA)'
srun -l /bin/bash -c 'env | grep -E "^(SLURM|CUDA)"'
