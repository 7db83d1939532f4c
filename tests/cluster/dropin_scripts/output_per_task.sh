#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun --output='%x-%j-%t.txt' --error='%N-%n-%3t.txt' bash -c 'echo "out $SLURM_PROCID"; echo "err $SLURM_PROCID" >&2'
grep . ./*.txt
