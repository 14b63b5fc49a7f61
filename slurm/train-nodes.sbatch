#!/bin/bash
# Train on several nodes; srun starts the ranks. The arguments are those of `dstrain train`:
#   sbatch --nodes=2 --gpus-per-node=4 --ntasks-per-node=4 --cpus-per-task=4 \
#       train-nodes.sbatch translate-big --data DATA --out RUN
# Near the time limit the run saves, and the job requeues itself.
#SBATCH --job-name=dstrain-train
#SBATCH --nodes=2
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
trap '' USR1  # Until dstrain handles it, the warning must not kill the job.
unset "${!SLURM_STEP@}" "${!SLURM_CPU_BIND@}"  # Those of a step that submitted this job.
if [ -n "$SLURM_GPUS_PER_TASK" ]; then  # A task must see all of its node's GPUs.
    export SLURM_GPUS_PER_NODE=$SLURM_GPUS_ON_NODE
    unset SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK
fi

ranks=${SLURM_NTASKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
exec srun --kill-on-bad-exit --export=ALL \
    --ntasks=$((SLURM_JOB_NUM_NODES * ranks)) --ntasks-per-node="$ranks" \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" dstrain train "$@"
