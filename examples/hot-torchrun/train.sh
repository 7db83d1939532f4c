#!/bin/bash
# torchrun's agents stay up through a hot swap, take in the spare, and restart their workers from the
# checkpoint. The program is that of ../train, unchanged. Submit it from this folder:
#     nvl sbatch --slice-size=2 --spares=1 --recovery=hot train.sh
#SBATCH --job-name=hot-torchrun
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=20

export OMP_NUM_THREADS=1

# With the store shared, an agent that joins late waits for an address that the others never send again.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1

# The rendezvous is on this node, the only one whose loss starts the whole script again.
# It gives a dead node's place away after three missed heartbeats, which by default are 5 s apart.
srun torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" \
    --max-restarts=20 \
    --rdzv-backend=c10d \
    --rdzv-id="$SLURM_JOB_ID" \
    --rdzv-endpoint="$(hostname):29400" \
    --rdzv-conf=keep_alive_interval=2 \
    ../train/train.py "$@"
