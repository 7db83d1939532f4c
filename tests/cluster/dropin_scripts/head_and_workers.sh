#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
show='echo "$0 $SLURM_PROCID/$SLURM_NTASKS on $(hostname), node $SLURM_NODEID of $SLURM_STEP_NODELIST"'
srun --nodes=1 --ntasks=1 -w "${nodes[0]}" bash -c "$show" head &
srun --nodes=5 --ntasks=5 --ntasks-per-node=1 --exclude="${nodes[0]}" bash -c "$show" worker &
wait
