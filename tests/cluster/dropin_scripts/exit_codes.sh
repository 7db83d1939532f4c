#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
srun bash -c 'exit $((SLURM_PROCID == 9 ? 7 : SLURM_PROCID == 1 ? 3 : 0))' 2>/dev/null
echo "the highest is $?"
srun no-such-program 2>/dev/null || echo "a missing program fails"
srun -N7 true 2>/dev/null
echo "too many nodes give $?"
