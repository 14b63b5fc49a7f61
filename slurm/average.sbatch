#!/bin/bash
# Average models on one node. The arguments are those of `dstrain average`:
#   sbatch average.sbatch RUN --best 5 --out MODEL
#SBATCH --job-name=dstrain-average
#SBATCH --nodes=1
#SBATCH --mem=16G
#SBATCH --time=0:30:00

exec dstrain average "$@"
