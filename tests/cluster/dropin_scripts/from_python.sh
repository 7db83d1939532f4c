#!/bin/bash
#SBATCH --nodes=6 --segment=3 --exclusive
#SBATCH --ntasks-per-node=2 --gpus-per-node=4 --cpus-per-task=4
#SBATCH --time=10 --job-name=train
python3 - <<'PYTHON'
import os, subprocess
hosts = subprocess.check_output(["scontrol", "show", "hostnames", os.environ["SLURM_NODELIST"]], text=True).split()
subprocess.run(["srun", "-l", "-N3", "-n3", "--nodelist", ",".join(hosts[1:4]), "hostname"], check=True)
PYTHON
