#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun -N1 -n1 -r4 bash -c 'srun --overlap -l -N1 -n1 -w "$(hostname)" hostname'
