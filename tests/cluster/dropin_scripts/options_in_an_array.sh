#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
options=(--label --unbuffered --cpu-bind=none --mpi=none --export=ALL,STAGE=2 --chdir /tmp)
launch() { srun "${options[@]}" "$@"; }
launch bash -c 'echo "stage $STAGE in $PWD"'
