"""Real batch systems and ssh hosts on one machine, with links that can be cut."""

from muster_testbed.cluster.cluster import Cluster, missing
from muster_testbed.cluster.tools import ClusterError

__all__ = ["Cluster", "ClusterError", "missing"]
