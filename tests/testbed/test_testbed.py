"""The demonstration."""

import psutil

from tests.support.harness import ROOT, require_mpi


def test_the_demonstration_leaves_its_result_and_no_process(new_user, tmp_path):
    require_mpi()
    user = new_user()
    user.environment["TMPDIR"] = str(tmp_path)
    result = user.cli("testbed", "demo", ROOT / "examples/primes/primes.jdl", "--dir", "got")
    assert user.lines("got/result.txt") == ["664579 primes below 10000000"]
    assert "running at north, south" in result.stderr and "rank 3 of 4 at south" in result.stdout
    commands = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if f"{tmp_path}/muster-" in command]
    assert not list(tmp_path.glob("muster-*"))
