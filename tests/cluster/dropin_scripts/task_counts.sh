#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
for options in "-n6" "-n9" "-N6 -n18 --ntasks-per-node=3 -c2" "--ntasks-per-node=1"; do
    srun $options bash -c 'echo "$0: $SLURM_PROCID/$SLURM_NTASKS local $SLURM_LOCALID on $(hostname)"' "$options"
done
