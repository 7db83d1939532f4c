#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
squeue -h -j "$SLURM_JOB_ID" -o '%i|%A|%j|%T|%l|%4D|%.5C|%N|%B|%k'
squeue --noheader --job="$SLURM_JOB_ID" --Format=JobID:0,NumNodes:.4,NodeList:0
squeue -j "$SLURM_JOB_ID" | awk '{print $1, $5, $7, $8}'
echo "$(squeue -h -j "$SLURM_JOB_ID" -o %L | wc -l) line of time left"
