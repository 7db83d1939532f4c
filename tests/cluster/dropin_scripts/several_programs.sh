#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
cat > programs <<'FILE'
# rank 0 serves
0     echo server %t
3-4,9 echo 'the reader' %o
*     printenv SLURM_NODELIST
FILE
srun -l --multi-prog programs
