"""Reads batch scripts as Slurm's `sbatch` does."""
