"""`python -m muster_testbed`, which `muster testbed` runs."""

import click

from muster_testbed.bench.command import bench
from muster_testbed.chaos.command import chaos
from muster_testbed.cluster.commands import COMMANDS
from muster_testbed.demo import demo
from muster_testbed.simulation.command import simulate


@click.group(
    commands=[demo, bench, chaos, simulate, *COMMANDS], context_settings={"help_option_names": ["-h", "--help"]}
)
def testbed() -> None:
    """Try Muster on a throwaway grid on this machine. Your own home is not touched."""


if __name__ == "__main__":
    testbed(prog_name="muster testbed")
