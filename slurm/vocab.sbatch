#!/bin/bash
# Learn a vocabulary on one node. The arguments are those of `dstrain vocab`:
#   sbatch vocab.sbatch --out VOCAB zh=train.zh ja=train.ja en=train.en
#SBATCH --job-name=dstrain-vocab
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=2:00:00

exec dstrain vocab "$@"
