#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
printf 'first\nsecond\n' | srun -l cat
echo only | srun -l --input=7 bash -c '[ "$SLURM_PROCID" != 7 ] || cat'
