"""The OGSA-BES endpoint, with the HPC Basic Profile and WS-Eventing."""

from muster_portal.bes.routes import router

__all__ = ["router"]
