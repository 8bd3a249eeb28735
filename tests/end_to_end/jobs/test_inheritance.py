"""A job gets nothing from the shell that started the daemons, but for what marks out its user's share."""

import json
import os
import re
import resource
import signal
import sys

import pytest

from tests.support.harness import require
from tests.support.stand_ins import StandIns

SHOW = """
import json, os, resource, signal
limits = [resource.getrlimit(each)[0] for each in (resource.RLIMIT_STACK, resource.RLIMIT_FSIZE)]
masks = [signal.getsignal(signal.SIGUSR1) is signal.SIG_IGN, bool(signal.pthread_sigmask(signal.SIG_BLOCK, ()))]
state = [os.umask(0), os.sched_getscheduler(0), limits, masks, os.nice(0) if os.getuid() == 0 else 0]
print(json.dumps({"variables": dict(os.environ), "cpus": sorted(os.sched_getaffinity(0)), "state": state}))
"""
ODD = {"USER": "odd", "LANG": "odd", "CUDA_VISIBLE_DEVICES": "7"}


def odd_shell():
    os.umask(0o077)
    os.nice(1)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for kind, soft in (resource.RLIMIT_STACK, 4 << 20), (resource.RLIMIT_FSIZE, 1 << 32):
        resource.setrlimit(kind, (soft, resource.getrlimit(kind)[1]))
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])


def seen_after_up(user, variables, shell=None, attributes=""):
    usual = user.environment
    user.environment = usual | variables
    user.cli("up", preexec_fn=shell)
    user.environment = usual
    job = user.client.submit(
        f'Executable = "{sys.executable}"; Arguments = "show.py"; InputSandbox = "{user.write("show.py", SHOW)}";'
        + attributes
    )
    assert user.finish(job).state == "done"
    seen = json.loads(re.sub(rb"/pilot-[\w.]+", b"/pilot", user.client.logs(job)))
    user.halt()
    for name in "MUSTER_JOB_ID", "PWD", "MUSTER_SLOTS", "OLDPWD", "TMPDIR":
        seen["variables"].pop(name, None)
    return seen


@pytest.mark.parametrize("kind", ["local", "slurm"])
def test_a_job_is_the_same_whoever_started_the_daemons(user, tmp_path, kind):
    if kind == "slurm":
        user.environment["PATH"] = f"{StandIns(tmp_path / 'bin').folder}:{os.environ['PATH']}"
        user.configure({"hpc": {"kind": "slurm", "cpus": 1, "poll_interval": 0.2, "addresses": ["127.0.0.1"]}})
    usual = seen_after_up(user, {})
    assert seen_after_up(user, ODD | {"PATH": f"/odd:{user.environment['PATH']}"}, odd_shell) == usual


def test_on_this_machine_a_job_has_its_submitters_home(user, tmp_path):
    seen = seen_after_up(user, {"HOME": str(tmp_path)}, attributes='WorkingDirectory = "~/inherited";')
    assert seen["variables"]["HOME"] == os.environ["HOME"] and os.path.isdir(os.path.expanduser("~/inherited"))


def test_the_default_site_has_the_machines_cpus_and_not_those_of_that_shell(new_user):
    user = new_user()
    user.cli("up", preexec_fn=odd_shell)
    assert user.json("resources")[0]["TotalCPUs"] >= len(os.sched_getaffinity(0))


def test_daemons_in_an_allocation_keep_to_its_cpus_and_gpus(user):
    require(len(os.sched_getaffinity(0)) > 1, "two CPUs")
    seen = seen_after_up(user, ODD | {"SLURM_JOB_ID": "1"}, odd_shell)
    assert (len(seen["cpus"]), seen["variables"]["CUDA_VISIBLE_DEVICES"]) == (1, "7")


def test_a_site_with_gpus_hands_out_only_those_that_its_user_was_given(user):
    user.configure({"local": {"gpus": 1}})
    assert seen_after_up(user, ODD, attributes="GPUs = 1;")["variables"]["CUDA_VISIBLE_DEVICES"] == "7"
