#!/bin/bash
# Train on several nodes with the deepspeed launcher. The arguments are those of `dstrain train`:
#   sbatch --nodes=2 --gpus-per-node=4 train-deepspeed.sbatch translate-big --data DATA --out RUN
# The launcher renumbers GPUs from 0. Use train-nodes.sbatch where jobs see each other's GPUs.
#SBATCH --job-name=dstrain-train
#SBATCH --nodes=2
#SBATCH --cpus-per-task=8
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

on_each_node() {
    trap '' USR1 TERM  # Either would kill the launcher, and its ranks in the middle of saving.
    local hosts
    hosts=$(mktemp) && trap "rm $hosts" EXIT
    scontrol show hostnames | sed "s/$/ slots=$RANKS/" >"$hosts"
    deepspeed --no_ssh --hostfile "$hosts" --node_rank "$SLURM_NODEID" \
        --master_addr "$(scontrol show hostnames | head -1)" \
        --master_port $((20000 + SLURM_JOB_ID % 12000)) --module dstrain train "$@" 2>&1 |
        # The launcher logs its arguments, with any password or signed query in a URL.
        sed -uE 's|://[^/ ]*@|://|g; s|(://[^? ]*)\?[^ ]*|\1|g'
    return "${PIPESTATUS[0]}"
}
export -f on_each_node
export RANKS=${SLURM_NTASKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
srun --kill-on-bad-exit --export=ALL --whole --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
    --cpus-per-task=$((SLURM_CPUS_PER_TASK * ${SLURM_NTASKS_PER_NODE:-1})) \
    bash -c 'on_each_node "$@"' -- "$@" || exit

# The launcher can exit with 0 although its ranks were killed. Only a finished run has a summary.
out=$(printf '%s\n' "$@" | sed -n 's/^--out=//p; /^--out$/{n;p}')
test -e "$out/summary.json"
