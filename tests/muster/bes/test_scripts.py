"""The bash that runs around a job at an endpoint."""

import subprocess

from muster.bes import scripts
from muster.bes.outputs import Received
from muster.messages.work import InputFile


def test_ranks_that_share_a_folder_restore_it_once_and_pack_what_the_last_one_wrote(tmp_path):
    (tmp_path / "in0").write_text("word")
    inputs = [InputFile("a\nb", "", 0, mode=0o600), InputFile("link", "", 0, link="a\nb")]
    (tmp_path / "own.sh").write_bytes(scripts.restore_script(inputs, {"a\nb": "in0"}, "tag", persistent=False))
    setup = [scripts.exit_trap("own", ["r*"], [], persistent=False, parallel=True), scripts.run_once("own.sh")]
    script = "\n".join([*setup, "cat link > r$0; exit $0"])
    ranks = [subprocess.Popen(["bash", "-c", script, rank], cwd=tmp_path) for rank in "012"]
    assert [each.wait() for each in ranks] == [0, 1, 2]
    (received := Received()).add_archive(tmp_path / "own.tar")
    entries, read = received.outputs()
    assert {each.name: read(each.key, 0) for each in entries} == dict.fromkeys(("r0", "r1", "r2"), b"word")
    assert sorted((tmp_path / "own.code").read_text().splitlines()) == ["0 0", "1 0", "2 0"]


def test_no_file_of_a_lasting_folder_is_opened_to_more_people(tmp_path):
    modes = {"private": (0o600, 0o755), "open": (0o666, 0o640)}
    for name, (mode, _) in modes.items():
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    inputs = [InputFile(name, "", 0, mode=mode) for name, (_, mode) in modes.items()]
    subprocess.run(
        ["bash", "-e"], input=scripts.restore_script(inputs, {}, "tag", persistent=True), cwd=tmp_path, check=True
    )
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in modes] == [0o700, 0o640]
