"""What the real daemons count as fetched. Their first look at old jobs is brought forward."""

from muster import Command
from muster_testbed.grid import until

SOON = "import muster.storage.retention as r; r._FIRST_ROUND = r._ROUND = 0.1; r._LONGEST_ADVANCE = 1e6"


def test_an_old_job_goes_only_once_every_result_has_reached_its_user(user):
    user.patch_processes(f"import sys\nif 'muster_agent' in sys.orig_argv: {SOON}")
    user.cli("run", "--", "sh", "-c", "seq 300000; echo warning >&2")
    side_file = user.submit_script("echo result; echo x > side", 'OutputSandbox = "side";')
    filed = user.submit_script("echo result", 'StdOutput = "out"; OutputSandbox = "out";')
    user.write("to/old", "the user's\n")
    replacer = user.client.submit(
        Command(["sh", "-c", "echo new > old"], outputs="old", dir="to"), base_dir=user.folder
    )
    no_output = user.cli("submit", user.write("job.sub", "executable = /bin/echo\narguments = result\nqueue\n"))
    user.cli("wait", "--all")
    for job in (side_file, filed):
        user.cli("output", job)
    user.client.mark_fetched(replacer)
    user.cli("down")

    user.configure({"local": {"cpus": 2}}, retention={"days": "0.01s"})
    user.cli("up")
    kept = [side_file, replacer, no_output.stdout.strip()]
    until(lambda: len(user.client.jobs()) <= len(kept))
    assert [job.id for job in user.client.jobs()] == kept
    assert "removed" not in user.cli("status").stderr
    assert [user.cli("logs", job).stdout for job in kept] == ["result\n", "", "result\n"]
    until(lambda: [job.id for job in user.client.jobs()] == [replacer])
