#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
bash -l -c 'srun -l hostname'
