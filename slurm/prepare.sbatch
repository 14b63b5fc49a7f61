#!/bin/bash
# Prepare a corpus on one node. The arguments are those of `dstrain prepare`:
#   sbatch prepare.sbatch --out DATA --src zh --tgt ja --aspec ASPEC-JC
#SBATCH --job-name=dstrain-prepare
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=2:00:00

exec dstrain prepare "$@"
