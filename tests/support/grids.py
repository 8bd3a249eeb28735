"""Small made-up grids to match against."""

import jdl
from muster.config.broker import Link
from muster.messages.broker import Demand
from muster_broker.information.announcements import Resource
from muster_broker.matching.data_distance import Topology
from muster_broker.matching.matchmaker import Matchmaker


def ad(cpus, free=None, **values):
    return jdl.ClassAd.from_values({"TotalCPUs": cpus, "FreeCPUs": cpus if free is None else free, **values})


def site(name, cpus=1, free=None, ce="", usable=True, barred="", variants=(), **values):
    return Resource(name, "", ad(cpus, free, Name=name, **values), ce, usable, barred, variants)


def matchmaker(job="", ranks=1, links=(), replicas=(), stores=(), **wishes):
    files = {each.lfn: [other for other in replicas if other.lfn == each.lfn] for each in replicas}
    topology = Topology([Link((one, other), width) for one, other, width in links], files, dict(stores))
    wishes = {"data": tuple(files), "mpi": ranks > 1, "flavour": "plain", **wishes}
    return Matchmaker(Demand(f"[{job}]", ranks, **wishes), topology=topology)


def chosen(sites, *arguments, **options):
    return [str(each) for each in matchmaker(*arguments, **options).match(sites).sets]
