"""A Ray cluster on loopback: a head, and a second node for the pool. Run as a script, with the environment for it.

It prints the head's address. For each line that it reads, it kills the second node as a power cut would, and adds
another as an autoscaler would. It prints the second node's raylet's pid whenever there is a new one.
"""

import sys
from contextlib import suppress

import psutil
from ray.cluster_utils import Cluster

PORTS = {"dashboard_agent_listen_port": 0, "node_ip_address": "127.0.0.1"}


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def add_second_node():
    node = cluster.add_node(num_cpus=0, labels={"role": "simulator"}, **PORTS)
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    print(raylet.pid, flush=True)
    return raylet


try:
    cluster = Cluster(shutdown_at_exit=False)
    cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True, **PORTS)
    print(cluster.address, flush=True)
    raylet = add_second_node()
    for _ in sys.stdin:
        kill_all([raylet, *raylet.children(recursive=True)])
        raylet = add_second_node()
finally:
    kill_all(psutil.Process().children(recursive=True))
