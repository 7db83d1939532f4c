#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun bash -c 'touch "up.$SLURM_PROCID"; for _ in $(seq 100); do [ -e seen ] && exit; sleep 0.1; done; echo unseen' &
until [ -e up.11 ]; do sleep 0.1; done
srun --overlap -l --ntasks-per-node=1 -n6 bash -c 'echo "$(hostname) has GPUs $CUDA_VISIBLE_DEVICES"'
touch seen
wait
