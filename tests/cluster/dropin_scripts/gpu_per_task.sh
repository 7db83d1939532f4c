#!/bin/bash
#SBATCH --nodes 6 --ntasks=24 --ntasks-per-node=4 # a task for each GPU
#SBATCH --gpus-per-task 1 -c 4
#SBATCH --exclusive -t 10
# Not --segment: with these totals, plain sbatch on 24.11 refuses it.
#NVL --slice-size=3
env | grep -E '^(SLURM|CUDA)'
srun -l bash -c 'echo "$(hostname) $SLURM_LOCALID GPU $CUDA_VISIBLE_DEVICES"'
srun -l -N2 -n2 -r2 bash -c 'env | grep -E "^(SLURM|CUDA)"'
