#!/bin/bash
# Translate and score dev and test. The arguments are those of `dstrain evaluate`:
#   sbatch --gpus-per-node=1 evaluate.sbatch RUN --data DATA
#SBATCH --job-name=dstrain-evaluate
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --time=1:00:00

exec dstrain evaluate "$@"
