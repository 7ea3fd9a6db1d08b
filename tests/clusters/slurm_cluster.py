"""A real Slurm of two nodes in a sandbox. Their eight CPUs and four GPUs each are only counted."""

import re
from pathlib import Path

from tests.clusters.sandbox import wait_until

TRAIN_SH = Path(__file__).parents[2] / "slurm" / "train.sh"
NODES = "node1", "node2"
ENDS = "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED"
CONFIGURATION = """
ClusterName=distnet
SlurmctldHost=login
SlurmUser=root
MailProg=/bin/true
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmctldPidFile={home}/controller.pid
SlurmctldLogFile={home}/controller.log
SlurmdSpoolDir={home}/%n
TmpFS={home}/%n
SlurmdPidFile={home}/%n.pid
SlurmdLogFile={home}/%n.log

SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
PreemptType=preempt/partition_prio
PreemptMode=CANCEL

GresTypes=gpu
NodeName=node1 Port=7001 CPUs=8 Gres=gpu:4
NodeName=node2 Port=7002 CPUs=8 Gres=gpu:4
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class SlurmCluster:
    """A job in the partition ``urgent`` pre-empts others, which Slurm itself would only cancel."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        home = sandbox.folder / "slurm"
        home.mkdir()
        # Munge wants a socket that all can reach, and Slurm a device file for each GPU.
        sandbox.run("mount", "-t", "tmpfs", "none", "/mnt")
        (home / "slurm.conf").write_text(CONFIGURATION.format(home="/mnt"))
        (home / "gres.conf").write_text("Name=gpu File=/mnt/gpu[0-3] Flags=nvidia_gpu_env\n")
        # Nothing here uses cgroups, but the plugin for version 2 asks systemd for one as it loads.
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        sandbox.env["SLURM_CONF"] = str(home / "slurm.conf")
        for number in range(4):
            sandbox.run("cp", "--archive", "/dev/null", f"/mnt/gpu{number}")
        sandbox.run("mungekey", "--keyfile=/mnt/munge.key")
        files = "key-file", "pid-file", "seed-file", "log-file"
        munge = [f"--{name}=/mnt/munge.{name.removesuffix('-file')}" for name in files]
        sandbox.run("munged", "--force", "--socket=/mnt/munge.socket", *munge)
        sandbox.run("slurmctld")
        for node in NODES:
            sandbox.run("mkdir", f"/mnt/{node}")
            sandbox.run("unshare", "--uts", "sh", "-c", 'hostname "$0" && slurmd -N "$0"', node)
        wait_until(lambda: sandbox.run("sinfo", "-hN", "-pusual", "-o%t").split() == ["idle"] * 2)

    def submit(self, options, *arguments, cwd, **settings):
        """Submits slurm/train.sh, and gives the job's id."""
        command = "sbatch", "--parsable", *options.split(), TRAIN_SH, *arguments
        return self.sandbox.run(*command, cwd=cwd, **settings).split()[-1]

    def record(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self.sandbox.run("scontrol", "show", "job", job)))

    def outcome(self, job):
        """Waits for the job's end, and gives its record, with its output under ``log``."""
        wait_until(lambda: self.record(job)["JobState"] in ENDS, lambda: self.log(job))
        return self.record(job) | {"log": self.log(job)}

    def log(self, job):
        path = Path(self.record(job)["StdOut"])
        return path.read_text() if path.exists() else ""
