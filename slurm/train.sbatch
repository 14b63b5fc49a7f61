#!/bin/bash
# Train on one node, with a rank per GPU. The arguments are those of `dstrain train`:
#   sbatch --gpus-per-node=4 train.sbatch translate-base --data DATA --out RUN
# Two minutes before the time limit the run saves and exits. Submit it again to resume.
#SBATCH --job-name=dstrain-train
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@120

exec dstrain train --nproc "${SLURM_GPUS_ON_NODE:-1}" "$@"
