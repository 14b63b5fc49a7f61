#!/bin/bash
# Train on one node, with a rank per GPU. The arguments are those of `dstrain train`:
#   sbatch --gpus-per-node=4 train.sbatch translate-base --data DATA --out RUN
# Near the time limit the run saves, and the job requeues itself.
#SBATCH --job-name=dstrain-train
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
trap '' USR1  # Until dstrain handles it, the warning must not kill the job.
unset "${!SLURM_STEP@}" "${!SLURM_CPU_BIND@}"  # Those of a step that submitted this job.

exec dstrain train --nproc "${SLURM_NTASKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}" "$@"
