#!/bin/bash
# With torchft the survivors of a hot swap keep their memory, and the spare gets the model from one of them.
# No checkpoint is written or read. Submit it from this folder:
#     nvl sbatch --slice-size=2 --spares=1 --recovery=hot train.sh
#SBATCH --job-name=hot-torchft
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=20

export OMP_NUM_THREADS=1
export TORCHFT_USE_OTEL=false # no telemetry
export RUST_LOG=error         # or torchft logs every step

# The lighthouse is on this node, the only one whose loss starts the whole script again.
torchft_lighthouse --bind="[::]:29510" --min_replicas="$SLURM_NTASKS" &
lighthouse=$!
trap 'kill "$lighthouse"' EXIT
TORCHFT_LIGHTHOUSE="http://$(hostname):29510"
export TORCHFT_LIGHTHOUSE

srun python3 train.py "$@"
