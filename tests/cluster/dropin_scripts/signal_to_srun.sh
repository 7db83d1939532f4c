#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun bash -c 'trap "echo saved \$SLURM_PROCID; exit 0" USR1; : > "up.$SLURM_PROCID"; while :; do sleep 1; done' 2>/dev/null &
until [ "$(ls up.* 2>/dev/null | wc -l)" = 12 ]; do sleep 0.1; done
kill -USR1 $!
wait $!
