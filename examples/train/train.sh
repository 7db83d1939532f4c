#!/bin/bash
# An ordinary torchrun job, with nothing in it for slurm-nvl. Submit it from this folder:
#     sbatch train.sh
#     nvl sbatch --slice-size=2 --spares=1 train.sh
#SBATCH --job-name=train
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=20

export OMP_NUM_THREADS=1
export PET_NNODES=$SLURM_JOB_NUM_NODES # torchrun reads its options from PET_* too
PET_MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export PET_MASTER_ADDR

srun bash -c 'exec torchrun --node-rank="$SLURM_NODEID" train.py "$@"' torchrun "$@"
