#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
for node in $(scontrol show hostnames); do
    srun -N1 -n1 -w "$node" bash -c 'echo "asked $0, got $(hostname) in job $SLURM_JOB_ID of $SLURM_JOB_NODELIST"' "$node" &
done
wait
