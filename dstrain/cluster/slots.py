"""Dealing the devices of this machine, or of the Slurm allocation that it is in, to commands."""

import os
import sys
from collections.abc import Sequence

from dstrain.base.parallel import usable_cores
from dstrain.base.variables import SLOTS
from dstrain.cluster.slurm import slurm_command

type Slot = tuple[str, int]
# A command's words, and what to add to its environment.
type Launch = tuple[list[str], dict[str, str]]


def _srun() -> list[str]:
    words = ["srun", "--overlap", "--whole", "--kill-on-bad-exit", "--export=ALL"]
    if "SLURM_GPUS_PER_TASK" in os.environ and (gpus := os.environ.get("SLURM_GPUS_ON_NODE")):
        # Not --gpu-bind=none, with which Slurm 22.05 unsets CUDA_VISIBLE_DEVICES.
        unbound = ["env", "-u", "SLURM_GPUS_PER_TASK", "-u", "SLURM_TRES_PER_TASK"]
        return [*unbound, *words, f"--gpus-per-node={gpus}"]
    return words


class Slots:
    """A slot is one GPU with its share of the cores or, with no GPU, only that share."""

    def __init__(self, useful: int) -> None:
        """Cores are cut into no more than `useful` shares, so that few commands use them all."""
        # salloc's shell may be on a login node, outside the allocation.
        is_inside = os.environ.get("SLURM_JOB_NUM_NODES") == "1" and "SLURMD_NODENAME" in os.environ
        self._uses_srun = "SLURM_JOB_ID" in os.environ and not is_inside
        if self._uses_srun:
            self.hosts = slurm_command("scontrol", "show", "hostnames").split()
            ask = "echo ${SLURM_GPUS_ON_NODE:-0} $SLURM_CPUS_ON_NODE"
            answer = slurm_command(*_srun(), "--nodes=1", "--ntasks=1", "sh", "-c", ask)
            gpus, self._cores = map(int, answer.split())
        else:
            import torch

            granted = int(os.environ.get("SLURM_CPUS_ON_NODE", sys.maxsize))
            self.hosts, gpus = [""], torch.cuda.device_count()
            self._cores = min(usable_cores(), granted)
        self.has_gpus = gpus > 0
        self.per_host = gpus or max(1, min(self._cores, -(-useful // len(self.hosts))))
        self._free = {host: list(range(self.per_host)) for host in self.hosts}

    def could_give(self, hosts: int, each: int) -> bool:
        return hosts <= len(self.hosts) and each <= self.per_host

    def take(self, hosts: int, each: int) -> list[Slot] | None:
        # The fullest first, which leaves whole nodes for those that need them.
        fitting = sorted(
            (len(free), host) for host, free in self._free.items() if len(free) >= each
        )
        if len(fitting) < hosts:
            return None
        return [(host, self._free[host].pop(0)) for _, host in fitting[:hosts] for _ in range(each)]

    def give_back(self, slots: Sequence[Slot]) -> None:
        for host, index in slots:
            self._free[host] = sorted([*self._free[host], index])

    def launch(self, arguments: Sequence[str], slots: Sequence[Slot], ranks: int) -> Launch:
        """How to run `dstrain ARGUMENTS` on `slots`, with `ranks` on each of their hosts."""
        hosts = sorted({host for host, _ in slots}, key=self.hosts.index) or self.hosts[:1]
        words = [sys.executable, "-m", "dstrain", *arguments]
        indices = ",".join(str(index) for _, index in slots)
        environment = {SLOTS: f"{indices}/{self.per_host}"} if len(hosts) == 1 and slots else {}
        if len(hosts) == 1 and ranks > 1:
            words, ranks = [*words, f"--nproc={ranks}"], 1
        if self._uses_srun:
            # Every step sees the whole of its nodes, and then narrows itself to its slots.
            step = [f"--nodes={len(hosts)}", f"--nodelist={','.join(hosts)}"]
            step += [f"--ntasks={ranks * len(hosts)}", f"--ntasks-per-node={ranks}"]
            words = [*_srun(), *step, f"--cpus-per-task={self._cores // ranks}", *words]
        return words, environment
