#!/bin/bash
# Filter a corpus with trained models, on any number of nodes. The arguments are those of
# `dstrain filter`:
#   sbatch --gpus-per-node=4 --ntasks-per-node=4 filter.sbatch RUN --data DATA --out NEW
#SBATCH --job-name=dstrain-filter
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
unset "${!SLURM_STEP@}" "${!SLURM_CPU_BIND@}"  # Those of a step that submitted this job.

exec srun --kill-on-bad-exit --export=ALL --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    dstrain filter "$@"
