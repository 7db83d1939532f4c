#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun -l printf '[%s][%s][%s][%s][%s][%s][%s]\n' -N1 --nodes=2 'a b' '' '%j' '$HOME' "--jobid=$SLURM_JOB_ID"
printf '#!/bin/sh\necho "ran with $1"\n' > 'lr=0.1.sh' && chmod +x 'lr=0.1.sh'
srun -l './lr=0.1.sh' x=1
