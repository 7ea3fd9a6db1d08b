"""distnet doctor on three hosts, which are network namespaces on one bridge."""

import json
import sys

from benchmarks.link import INTERFACE, OVER_TCP
from tests.clusters.sandbox import Sandbox, require, wait_until

HOSTS = "h1", "h2", "h3"
PORT = "/sys/class/infiniband/mlx5_0/ports/1"
# Each host shows an InfiniBand port that is up, and has a name of its own.
ON_HOST = f"""
mount -t tmpfs none /sys/class && mkdir -p {PORT}
echo '4: ACTIVE' > {PORT}/state && echo InfiniBand > {PORT}/link_layer
hostname $0 && exec "$@"
"""


def test_a_slowed_host_and_tcp_beside_infiniband_are_named(tmp_path):
    require("tc", package="apt-get install iproute2")
    with Sandbox(tmp_path, "switch") as sandbox:
        commands = ["mount -t tmpfs none /run", "ip link add name switch up type bridge"]
        for number, host in enumerate(HOSTS, start=1):
            commands += [
                f"ip netns add {host}",
                f"ip link add {host} up master switch type veth peer name {INTERFACE} netns {host}",
                f"ip -n {host} address add 10.9.0.{number}/24 dev {INTERFACE}",
                f"ip -n {host} link set {INTERFACE} up",
                f"ip -n {host} link set lo up",
            ]
        commands.append("tc qdisc add dev h2 root tbf rate 200mbit burst 128kb limit 64mb")
        sandbox.run("sh", "-ec", "\n".join(commands))
        wait_until(lambda: sandbox.run("ip", "link").count("state UP") == 1 + len(HOSTS))

        doctor = sys.executable, "-m", "distnet", "doctor", "--device=cpu", "--json"
        command = ["mpiexec", "-launcher", "fork", "-hosts", "localhost"]
        for host in HOSTS:
            enter = "ip", "netns", "exec", host, "unshare", "--uts", "sh", "-ec", ON_HOST, host
            command += ["-n", "1", *enter, *doctor, ":"]
        output = sandbox.run(*command[:-1], env=OVER_TCP, code=1)

    report, _ = json.JSONDecoder().raw_decode(output[output.index("{") :])
    slow, tcp = (problem for problem in report["problems"] if "computes at" not in problem)
    assert slow.startswith("The all-reduce is slow over every link of rank 1 on h2: 0.0")
    assert tcp.startswith("MPI uses TCP, although every host has InfiniBand, such as mlx5_0:1.")
