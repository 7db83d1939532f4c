#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun --ntasks-per-node=1 --ntasks="$SLURM_NNODES" --kill-on-bad-exit=1 --wait=60 --jobid "$SLURM_JOB_ID" \
    bash -c 'echo "node_rank $SLURM_NODEID of $SLURM_JOB_NUM_NODES is $SLURMD_NODENAME, GPUs $CUDA_VISIBLE_DEVICES"'
