"""Slurm as a first-class scheduler for NVIDIA NVL72 racks."""

__version__ = "0.1.0"
