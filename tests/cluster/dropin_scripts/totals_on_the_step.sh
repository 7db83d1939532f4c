#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun -l -n24 --ntasks-per-node=4 -c2 --gpus-per-task=1 bash -c 'echo "$(hostname) GPU $CUDA_VISIBLE_DEVICES"'
srun -l -n6 --ntasks-per-node=1 --gpus=24 bash -c 'echo "$(hostname) GPUs $CUDA_VISIBLE_DEVICES"'
