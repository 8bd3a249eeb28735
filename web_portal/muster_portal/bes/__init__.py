"""The OGSA-BES endpoint, with the HPC Basic Profile and WS-Eventing. Requests arrive in `routes`."""
