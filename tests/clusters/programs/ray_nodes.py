"""Keeps a Ray cluster. Each line of input names a method and its arguments, and gets an answer."""

import sys
from contextlib import suppress

import psutil
from ray.cluster_utils import Cluster

STORE_BYTES = 80_000_000


class Nodes:
    """The head has no room for workers, as on most real clusters."""

    def __init__(self):
        self.cluster = Cluster(shutdown_at_exit=False)
        self.nodes = []
        self._start_node(
            num_cpus=0,
            num_gpus=0,
            object_store_memory=STORE_BYTES,
            gcs_server_port=6379,
            include_dashboard=True,
            dashboard_port=8265,
        )

    def add(self):
        node = self._start_node(
            wait=False,
            num_cpus=2,
            num_gpus=2,
            object_store_memory=STORE_BYTES,
            dashboard_agent_listen_port=0,
        )
        self.nodes.append(node)
        return node.node_id

    def holding(self, pid):
        ancestors = psutil.Process(int(pid)).parents()
        return next(node.node_id for node in self.nodes if self._raylet(node) in ancestors)

    def signal(self, node_id, number):
        """Signals every process of a node at once, as if its power or its network had gone."""
        raylet = self._raylet(next(node for node in self.nodes if node.node_id == node_id))
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(int(number))

    def _start_node(self, **options):
        """Tries twice, since a raylet dies if a busy machine takes 15 s to start its agent."""
        earlier = set(psutil.Process().children())
        with suppress(Exception):
            return self.cluster.add_node(**options)
        for process in set(psutil.Process().children()) - earlier:
            process.kill()
            process.wait()
        return self.cluster.add_node(**options)

    def _raylet(self, node):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(node.all_processes["raylet"][0].process.pid)


nodes = Nodes()
for line in sys.stdin:
    method, *arguments = line.split()
    print("answer:", getattr(nodes, method)(*arguments), flush=True)
