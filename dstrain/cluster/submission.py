"""Submitting the scripts of `slurm/` with a site's resources and set-up lines."""

import os
import re
import shlex
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.cluster.site import Site
from dstrain.cluster.slurm import parse_duration, slurm_command
from dstrain.config.shipped import shipped_folder

_WARNING_SECONDS = 120
# What an allocation and its launcher set, but not how to reach Slurm.
_OF_ALLOCATION = re.compile(
    r"(SLURMD?|SRUN|PMIX?)_(?!CONF|CLUSTERS|JWT|UMASK).*|(LOCAL_)?RANK|WORLD_SIZE|MASTER_(ADDR|PORT)"
    r"|CUDA_VISIBLE_DEVICES"
)


@dataclass(frozen=True)
class Submission:
    flags: list[str]
    script: str
    log: Path
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(site: Site, arguments: Sequence[str], name: str, log: Path) -> "Submission":
        """The job that runs `dstrain ARGUMENTS` on all that `site` describes."""
        command, *rest = arguments
        script = command
        if command == "train" and site.nodes > 1:
            script = {"srun": "train-nodes", "deepspeed": "train-deepspeed"}[site.launcher]
        text = (shipped_folder("slurm") / f"{script}.sbatch").read_text()
        if "\\" in str(log):
            raise UserError(f"Slurm cannot write to {log.parent}. Leave out the backslash.")
        gpus = ":".join(filter(None, [site.gpu_type, str(site.gpus_per_node)]))
        options = {
            "job-name": name,
            "partition": site.partition,
            "account": site.account,
            "nodes": site.nodes,
            "ntasks-per-node": site.ranks,
            "cpus-per-task": site.cpus_per_rank,
            "gres": site.gpus_per_node and f"gpu:{gpus}",
            "mem": site.memory,
            "time": site.time,
            "output": str(log).replace("%", "%%"),
            "open-mode": "append",
        }
        if warned := re.search(r"^#SBATCH --signal=(\S+)@", text, re.MULTILINE):
            # In a short job, the usual warning would come before the first step.
            seconds = min(_WARNING_SECONDS, parse_duration(site.time) / 8)
            options["signal"] = f"{warned[1]}@{int(seconds)}"
        flags = [f"--{key}={value}" for key, value in options.items() if value]
        flags += [word for line in site.sbatch for word in shlex.split(line)]
        header, _, body = text.partition("\n\n")
        lines = [
            header,
            "",
            f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"',
            # A set-up line that fails must fail the job.
            *(["set -e", *site.setup, "set +e"] if site.setup else []),
            f"cd {shlex.quote(os.getcwd())} || exit",
            f"set -- {shlex.join(rest)}",
            body,
        ]
        return Submission(flags, "\n".join(lines), log)

    def with_variable(self, name: str, value: str) -> "Submission":
        """For what must stay out of the script. The job gets it, whatever the site exports."""
        given = [flag.partition("=")[2] for flag in self.flags if flag.startswith("--export=")]
        exported = [os.environ.get("SBATCH_EXPORT", "ALL"), *given][-1]
        names = name if exported.upper() in ("NONE", "NIL") else f"{exported},{name}"
        return replace(self, flags=[*self.flags, f"--export={names}"], variables={name: value})

    def as_shell(self) -> str:
        """Text that a shell can run to the same effect."""
        end = "END"
        while end in self.script.splitlines():
            end += "_"
        folder = shlex.join(["mkdir", "-p", str(self.log.parent)])
        command = shlex.join(["sbatch", *self.flags])
        if inherited := _inherited():
            command = f"({shlex.join(['unset', *inherited])}; {command})"
        return f"{folder}; {command} <<'{end}'\n{self.script}{end}"

    def _sbatch(self, *flags: str) -> str:
        changes = {**dict.fromkeys(_inherited()), **self.variables}
        return slurm_command("sbatch", *self.flags, *flags, text=self.script, variables=changes)

    def check(self) -> None:
        """Have Slurm itself refuse a wrong partition, account or size."""
        self._sbatch("--test-only")

    def submit(
        self, after: Sequence[str] = (), is_held: bool = False, however_they_end: bool = False
    ) -> str:
        """Returns the job's id. It starts once the jobs `after` have succeeded, or never."""
        condition = "afterany" if however_they_end else "afterok"
        waits = [f"--dependency={condition}:{':'.join(after)}", "--kill-on-invalid-dep=yes"]
        flags = ["--parsable", *(waits if after else []), *["--hold"] * is_held]
        return self._sbatch(*flags).strip().partition(";")[0]

    @staticmethod
    def release(jobs: Sequence[str]) -> None:
        slurm_command("scontrol", "release", ",".join(jobs))


def _inherited() -> list[str]:
    """A job would take these for its own: Slurm replaces only those that it has a value for."""
    names = os.environ if "SLURM_JOB_ID" in os.environ else {}
    return sorted(filter(_OF_ALLOCATION.fullmatch, names))


def queued_jobs() -> dict[str, str]:
    """The state of each of the user's jobs that has not ended."""
    filters = dict.fromkeys(name for name in os.environ if name.startswith("SQUEUE_"))
    listing = slurm_command("squeue", "--me", "-h", "--all", "-o", "%i %T", variables=filters)
    return dict(line.split() for line in listing.splitlines())
