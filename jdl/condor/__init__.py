"""HTCondor's job languages: submit descriptions, and the DAGMan files that join them into workflows."""

from jdl.condor.dagman.reader import read_dagman
from jdl.condor.recognition import recognise
from jdl.condor.submit import read_submit

__all__ = ["read_dagman", "read_submit", "recognise"]
