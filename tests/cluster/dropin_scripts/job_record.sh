#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
scontrol show job "$SLURM_JOB_ID" | grep -oE '\b(JobId|JobName|JobState|NodeList|BatchHost|NumNodes|NumCPUs|NumTasks|AllocTRES|TimeLimit|Comment|Het\w+)=\S*'
basename "$(scontrol show job "$SLURM_JOB_ID" | awk -F= '/Command=/ {print $2}')"
scontrol -o show jobid="$SLURM_JOBID" | wc -l
scontrol write batch_script "$SLURM_JOB_ID" - | head -n 3
