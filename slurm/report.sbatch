#!/bin/bash
# Compare runs, or a study's systems. The arguments are those of `dstrain report`:
#   sbatch report.sbatch DIR
#SBATCH --job-name=dstrain-report
#SBATCH --nodes=1
#SBATCH --time=0:30:00

exec dstrain report "$@"
