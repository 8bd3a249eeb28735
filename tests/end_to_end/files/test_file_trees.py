"""Random trees go to a job and back, in place and in scratch, while their user edits the folder."""

import ast
import os
import random
import sys
from pathlib import Path

import pytest

import muster
from muster.files.landing import remove_tree
from tests.support import trees

pytestmark = pytest.mark.xdist_group("trees")


def edit(folder, dice, mark):
    """One of the things that a user does while a job waits."""
    files = [path for path in (folder / "in").rglob("*") if path.is_file() and not path.is_symlink()]
    files = [path for path in files if path.name != "added"]  # It keeps the command from running in place.
    victim = dice.choice(sorted(files)) if files else folder / "in/some"
    files = files if os.stat(victim.parent).st_mode & 0o200 else []
    match dice.choice(["nothing", "rewrite", "disguise", "touch", "chmod", "remove", "add", "result", "unrelated"]):
        case "rewrite" if files:
            victim.unlink()
            victim.write_text(mark)
        case "disguise" if files:  # As `cp -p` or an archive would.
            status = victim.stat()
            victim.chmod(0o600)
            victim.write_bytes(bytes(255 - byte for byte in victim.read_bytes()))
            victim.chmod(status.st_mode)
            os.utime(victim, ns=(0, status.st_mtime_ns))
        case "touch" if files:
            victim.touch()
        case "chmod" if files:
            victim.chmod(0o604)
        case "remove" if files:
            victim.unlink()
        case "add":
            (folder / "in/added").write_text(mark)
        case "result":
            (folder / "in/added").write_text(mark)  # In place, the command itself would overwrite the edit.
            (folder / "result").write_text(mark)
        case "unrelated":
            (folder / "notes").write_text(mark)


@pytest.mark.parametrize("seed", range(48))
def test_what_arrives_is_what_was_made_and_no_edit_is_gone(roamer, seed):
    dice, folder = random.Random(seed), roamer.folder
    site, outputs = ("here", "far")[seed % 2], dice.choice([[], ["made", "result"], ["made", "result", "in"], ["*"]])
    trees.grow(folder / "in", dice)
    (folder / "result").write_text("of an earlier run")
    submitted = trees.snapshot(folder / "in")
    command = muster.Command([sys.executable, "-I", trees.__file__, seed], sites=site, inputs="in", outputs=outputs)
    job = roamer.client.submit(command, base_dir=folder, hold=True)
    for number in range(dice.randint(0, 2)):
        edit(folder, dice, f"edit {number}")
    edited = trees.snapshot(folder)
    roamer.client.release(job)
    status = roamer.finish(job)
    assert status.state == "done", status.reason

    seen, made = map(ast.literal_eval, roamer.client.logs(job).decode().splitlines())
    assert seen == submitted
    assert trees.snapshot(folder / "made") == made
    now = {name: each for name, each in trees.snapshot(folder).items() if name.split(b"/")[0] != b"made"}
    if edited[b"result"][3] == b"of an earlier run":
        del edited[b"result"]
    result = now.pop(f"result.muster-{job}".encode() if b"result" in edited else b"result")
    assert result[3] == str(seed).encode() and (status.reason_code == "output_beside") == (b"result" in edited)
    assert now == edited

    if outputs:
        roamer.client.output(job, fetched := Path(f"{folder}-fetched"))
        assert trees.snapshot(fetched / "made") == made
        remove_tree(fetched)
    remove_tree(folder)
