"""Slurm: sites, scripts, submission and requeueing."""
