"""The demonstration: one MPI world over two sites, neither of which could hold it alone."""

from pathlib import Path

import click

from muster_testbed.grid import temporary_grid


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--dir", "folder", type=click.Path(path_type=Path), default="demo-output", show_default=True)
def demo(file: Path, folder: Path) -> None:
    """Run FILE on a throwaway grid of two sites with two CPUs each."""
    with temporary_grid({"north": {"cpus": 2}, "south": {"cpus": 2}}) as grid:
        for step in (["resources"], ["run", str(file), "--dir", str(folder)], ["events", "1"]):
            click.secho(f"\n$ muster {' '.join(step)}", bold=True)
            if code := grid.run(*step):
                raise SystemExit(code)
        for path in grid.client.output("1", folder):
            click.secho(f"\n$ cat {path}", bold=True)
            click.echo(path.read_bytes()[:2000], nl=False)
