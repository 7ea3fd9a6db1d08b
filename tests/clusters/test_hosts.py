"""Both MPIs across two hosts, which are network namespaces joined by two links."""

import json
from functools import partial
from pathlib import Path

import pytest

from tests.clusters.conftest import TWENTY_STEPS
from tests.clusters.sandbox import Sandbox, require, wait_until

MPIRUN_SH = Path(__file__).parents[2] / "launchers" / "mpirun.sh"
# The launchers reach the other host by ssh, whose place this takes. It passes on no settings.
SSH = """#!/bin/sh
while [ "$1" != far ]; do shift; done
shift
unset DISTNET_INTERFACE OMP_NUM_THREADS
exec ip netns exec far unshare --uts sh -c "hostname far; $*"
"""
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("hosts"), "near") as sandbox:
        sandbox.run("mount", "-t", "tmpfs", "none", "/run")
        # UCX finds interfaces in sysfs, which shows those of the namespace that mounted it.
        sandbox.run("mount", "-t", "sysfs", "sysfs", "/sys")
        commands = ["netns add far", "-n far link set lo up"]
        for number in (0, 1):
            link = f"link{number}"
            commands.append(f"link add {link} type veth peer name {link} netns far")
            for where, host in (("", 1), ("-n far", 2)):
                commands.append(f"{where} address add 10.9.{number}.{host}/24 dev {link}")
                commands.append(f"{where} link set {link} up")
        for command in commands:
            sandbox.run("ip", *command.split())
        # UCX passes over a link until the kernel reports it as running, which can take a second.
        for where in ([], ["-n", "far"]):
            listing = partial(sandbox.run, "ip", *where, "link")
            wait_until(lambda listing=listing: listing().count("state UP") == 2)
        (sandbox.folder / "ssh").write_text(SSH)
        (sandbox.folder / "ssh").chmod(0o755)
        sandbox.env |= AS_ROOT | {"PATH": f"{sandbox.folder}:{sandbox.env['PATH']}"}
        # UCX would notice that both hosts have one kernel, and share memory between them.
        sandbox.env["UCX_TLS"] = "tcp,self"
        yield sandbox


@pytest.fixture(params=["mpirun", "mpirun.openmpi"])
def mpirun(request, hosts, tmp_path):
    require(request.param, package="apt-get install openmpi-bin")
    (tmp_path / "hosts").write_text("# Uneven shares.\nnear 2\r\nfar 1")

    def run(*arguments, code=0, **env):
        env["MPIRUN"] = request.param
        return hosts.run(MPIRUN_SH, "hosts", *arguments, cwd=tmp_path, env=env, code=code)

    return run


def test_two_hosts_give_the_weights_of_one_process(mpirun, tmp_path, assert_as_alone):
    assert "on 3 ranks" in mpirun("train", *TWENTY_STEPS, "out=my run", "comm.interface=link1")
    assert_as_alone(tmp_path / "my run")


@pytest.mark.parametrize("link", ["link0", "link1"])
def test_the_doctor_sees_each_ranks_host_and_threads_and_the_chosen_interface(mpirun, link):
    output = mpirun("doctor", "--device=cpu", "--json", DISTNET_INTERFACE=link, OMP_NUM_THREADS="7")
    report, _ = json.JSONDecoder().raw_decode(output[output.index("{") :])
    places = [(rank["host"], rank["local_rank"]) for rank in report["ranks"]]
    assert places == [("near", 0), ("near", 1), ("far", 0)]
    assert all("CPU, 7 threads" in rank["device"] for rank in report["ranks"])
    assert [way for way in report["links"][0]["transport"] if "link" in way] == [f"TCP over {link}"]


def test_a_file_without_hosts_is_refused(mpirun, tmp_path):
    (tmp_path / "hosts").write_text("# None yet.\n")
    assert "hosts lists no host" in mpirun("doctor", code=2)


def test_an_interface_that_is_not_there_is_refused_with_those_that_are(mpirun):
    output = mpirun("train", *TWENTY_STEPS, "comm.interface=eth9", code=None)
    assert "has no network interface eth9" in output
    assert "link1" in output
    assert "Training" not in output
