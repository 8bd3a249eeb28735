"""`muster backup` and `restore`."""

from pathlib import Path

import click

from muster.cli.printing import tell
from muster.clock import local_iso
from muster.home import Home
from muster.storage.inventory import PARTS

_NEXT = {
    "user": "jobs that had not ended come back held, as they may have run since; `muster status` lists them",
    "broker": "direct jobs that had not ended are aborted; start the broker with `muster broker serve`",
    "portal": "start the portal with `muster portal serve`",
}


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
def backup(folder: Path) -> None:
    """Copy your jobs, files and keys to a new FOLDER.

    Nothing is stopped. It includes a shared broker and a portal, if this home has them.
    """
    from muster.storage.backup import take

    manifest = take(Home(), folder.absolute())
    tell(f"{folder} has {len(manifest.files):,} files ({', '.join(manifest.parts)}), keys among them; keep it private")


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), required=False)
@click.option("--only", type=click.Choice(list(PARTS)), help="Your own queue, the shared broker, or the portal.")
@click.option("--empty", is_flag=True, help="Without a backup: begin again with no jobs. Settings and keys stay.")
def restore(folder: Path | None, only: str | None, empty: bool) -> None:
    """Bring back the backup in FOLDER.

    The daemons are stopped, and their present state is moved aside. Settings and keys that you have are kept.
    """
    if empty == bool(folder):
        raise click.UsageError("give either a backup's folder or --empty")
    from muster.storage import backup

    manifest = backup.read_manifest(folder) if folder else None
    parts = [only] if only else manifest.parts if manifest else ["user"]
    if aside := backup.restore(Home(), folder, parts):
        tell(f"what was here is now in {aside}; delete that once you no longer need it")
    if manifest:
        tell(f"restored the backup of {local_iso(manifest.time)}")
        for part in parts:
            tell(_NEXT[part])
