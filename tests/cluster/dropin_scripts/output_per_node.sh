#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun -o 'node-%n.txt' hostname
srun -N1 -n2 -r4 -o 'small-%n-%t.txt' printenv SLURM_PROCID
grep . ./*.txt
