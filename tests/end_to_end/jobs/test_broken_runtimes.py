"""A container runtime that fails costs only the jobs that need it."""

from muster import Command

REFUSES = "echo 'ERROR  : Failed to create user namespace' >&2; exit 255"
PASSES_ITS_TRIALS = f"""case "$*" in *payload*) {REFUSES};; esac
while [ "$1" != /bin/sh ]; do shift || exit; done
echo muster-inside; exec "$@"
"""


def test_it_is_not_held_against_the_site(user):
    user.write("bin/apptainer", "").chmod(0o755)
    site = {"cpus": 2, "idle": 60, "setup": f"PATH={user.folder}/bin:$PATH", "attributes": {"HasContainer": True}}
    user.configure({"local": site})
    command = Command(["echo", "payload"], image=user.folder, set={"TransferContainer": False, "ShallowRetryCount": 0})
    user.finish(user.client.submit(Command(["true"])))
    (pilot,) = user.client.pilots()
    cases = {REFUSES: "software", "kill -SEGV $$": "software", PASSES_ITS_TRIALS: "retries_exhausted"}
    for runtime, code in cases.items():
        user.write("bin/apptainer", f"#!/bin/sh\n{runtime}\n")
        for job in [user.client.submit(command) for _ in range(3)]:
            status = user.await_state(job, "held")
            assert status.reason_code == code, status.reason
    assert user.finish(user.client.submit(Command(["true"]))).state == "done"
    assert [each.id for each in user.client.pilots()] == [pilot.id]
