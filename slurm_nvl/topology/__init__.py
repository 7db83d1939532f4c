"""Inventory readers -> fabric graph -> Slurm's topology files."""
