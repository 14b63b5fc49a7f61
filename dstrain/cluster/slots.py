"""Dealing the devices of this machine, or of the Slurm allocation that it is in, to commands."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from dstrain.cluster.slurm import slurm_command
from dstrain.parallel import usable_cores
from dstrain.variables import SLOTS

Slot = tuple[str, int]


class Launch(NamedTuple):
    words: list[str]
    environment: dict[str, str]


class Slots:
    """A slot is one GPU with its share of the cores or, with no GPU, only that share."""

    def __init__(self, useful: int) -> None:
        """Cores are cut into no more than `useful` shares, so that few commands use them all."""
        import torch

        self.hosts = [""]
        if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) > 1:
            self.hosts = slurm_command("scontrol", "show", "hostnames").split()
        gpus = torch.cuda.device_count() or int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
        cores = min(usable_cores(), int(os.environ.get("SLURM_CPUS_ON_NODE", sys.maxsize)))
        self.has_gpus = gpus > 0
        self.per_host = gpus or max(1, min(cores, -(-useful // len(self.hosts))))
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
        hosts = sorted({host for host, _ in slots}, key=self.hosts.index)
        words = [sys.executable, "-m", "dstrain", *arguments]
        indices = ",".join(str(index) for _, index in slots)
        environment = {SLOTS: f"{indices}/{self.per_host}"} if len(hosts) == 1 else {}
        if len(hosts) == 1 and ranks > 1:
            words, ranks = [*words, f"--nproc={ranks}"], 1
        if len(self.hosts) > 1 and hosts:
            # Every step sees the whole of its nodes, and then narrows itself to its slots.
            step = [f"--nodes={len(hosts)}", f"--nodelist={','.join(hosts)}"]
            step += [f"--ntasks={ranks * len(hosts)}", f"--ntasks-per-node={ranks}"]
            words = ["srun", "--overlap", "--whole", "--kill-on-bad-exit", *step, *words]
        return Launch(words, environment)
