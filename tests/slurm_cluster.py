"""A real Slurm of two nodes, each in a network namespace that nothing outside can reach."""

import os
import re
import shutil
import stat
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support import wait_until

ADDRESSES = {"n1": "10.99.0.1", "n2": "10.99.0.2"}
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_TOOLS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare")
_CONFIG = """\
ClusterName=test
SlurmctldHost=n1({n1})
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
ReturnToService=2
MinJobAge=3600
NodeName=n1 NodeAddr={n1} CPUs=2 RealMemory=16000 Gres=gpu:2
NodeName=n2 NodeAddr={n2} CPUs=2 RealMemory=16000 Gres=gpu:2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=graceful Nodes=ALL PriorityTier=1 GraceTime=30
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def why_unavailable():
    if missing := [tool for tool in _TOOLS if not shutil.which(tool, path=SEARCH_PATH)]:
        return f"needs {', '.join(missing)}: install slurm-wlm, munge and iproute2"
    if os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        return "needs root and network namespaces"
    return None


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"PATH": SEARCH_PATH, "SLURM_CONF": f"{folder}/slurm.conf"}

    def namespace(self, node):
        return f"{self.folder.name}-{node}"

    def start(self, *words, node="n1", environment=None, **options):
        become = f'hostname {node}; mount --bind {self.folder}/{node}.hosts /etc/hosts; exec "$@"'
        prefix = ["ip", "netns", "exec", self.namespace(node), "unshare", "--uts", "sh", "-ec"]
        return subprocess.Popen(
            [*prefix, become, "-", *map(str, words)],
            env=self.environment | (environment or {}),
            encoding="utf-8",
            **options,
        )

    def run(self, *words, **options):
        """The exit status, stdout and stderr."""
        with self.start(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as child:
            try:
                printed = child.communicate(timeout=300)
            finally:
                child.kill()
        return child.returncode, *printed

    def output(self, *words, **options):
        status, out, err = self.run(*words, **options)
        assert status == 0, out + err
        return out.strip()

    def job(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self.output("scontrol", "show", "job", job)))

    def ending(self, job):
        """The job's fields once it has left the queue."""
        wait_until(lambda: job not in self.queue(), 300, 0.5)
        return self.job(job)

    def queue(self):
        return self.output("squeue", "--noheader", "--format=%i").split()

    def clear(self):
        self.run("scancel", "--user=root")
        wait_until(lambda: not self.queue(), 90, 0.5)

    def _ip(self, *words):
        subprocess.run(["ip", *words], env=self.environment, check=True)

    def _connect_nodes(self, cleanup):
        for node in ADDRESSES:
            self._ip("netns", "add", self.namespace(node))
            cleanup.callback(self._ip, "netns", "delete", self.namespace(node))
        first, second = map(self.namespace, ADDRESSES)
        self._ip(
            "-n", first, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second
        )
        for node, address in ADDRESSES.items():
            self._ip("-n", self.namespace(node), "address", "add", f"{address}/24", "dev", "wire")
            for link in ("lo", "wire"):
                self._ip("-n", self.namespace(node), "link", "set", link, "up")
            # As on Debian, a node's own name is a loopback address.
            names = ADDRESSES | {node: "127.0.1.1", "localhost": "127.0.0.1"}
            lines = "".join(f"{address} {name}\n" for name, address in names.items())
            (self.folder / f"{node}.hosts").write_text(lines)
            (self.folder / node).mkdir()

    def _daemon(self, cleanup, *words, node="n1"):
        log = cleanup.enter_context((self.folder / f"{words[0]}-{node}.log").open("w"))
        daemon = cleanup.enter_context(self.start(*words, node=node, stdout=log, stderr=log))
        cleanup.callback(daemon.kill)

    def _boot(self, cleanup):
        folder = self.folder
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, **ADDRESSES))
        # Left to choose, Slurm would want systemd for control groups that it then never uses.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # Slurm deals out any device files as GPUs.
        for number in range(2):
            os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "key").write_bytes(os.urandom(128))
        files = {"key-file": "key", "socket": "munge", "pid-file": "m.pid", "seed-file": "seed"}
        flags = [f"--{flag}={folder / name}" for flag, name in files.items()]
        self._daemon(cleanup, "munged", "--foreground", "--force", *flags)
        wait_until((folder / "munge").exists, 20)
        self._daemon(cleanup, "slurmctld", "-D")
        for node in ADDRESSES:
            self._daemon(cleanup, "slurmd", "-D", node=node)
        wait_until(lambda: self.run("sinfo", "-ho", "%D %t")[1].strip() == "2 idle", 90, 0.5)


@contextmanager
def running_cluster():
    # Sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as name, ExitStack() as cleanup:
        cluster = Cluster(Path(name))
        cluster._connect_nodes(cleanup)
        cluster._boot(cleanup)
        try:
            yield cluster
        finally:
            with suppress(AssertionError):
                cluster.clear()
