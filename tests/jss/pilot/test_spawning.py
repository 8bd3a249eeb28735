"""Starting programs, also under a Python that cannot spawn into a new session."""

import errno
import os
import resource

import pytest

from jss.pilot.process import spawning


@pytest.fixture(params=["spawn", "fork"], autouse=True)
def way(request, monkeypatch):
    def lacking(*_, **__):
        raise NotImplementedError

    if request.param == "fork":
        monkeypatch.setattr(os, "posix_spawn", lacking)


def run(tmp_path, *argv, **settings):
    with open(os.devnull) as nothing, open(tmp_path / "out", "w") as out:
        actions = spawning.redirections([nothing.fileno(), out.fileno(), out.fileno()], False)
        pid = spawning.spawn(list(map(str, argv)), {"PATH": os.defpath, "WORD": "hello"}, actions, **settings)
    return pid, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), (tmp_path / "out").read_text()


def test_a_script_leads_a_session_and_has_its_streams_variables_and_signals(tmp_path):
    (script := tmp_path / "script").write_text("cut -d' ' -f6 /proc/$$/stat; echo $WORD >&2; kill -PIPE $$")
    script.chmod(0o700)
    pid, code, printed = run(tmp_path, script)
    assert (code, printed.split()) == (-13, [str(pid), "hello"])


def test_what_cannot_be_run_is_explained(tmp_path):
    (script := tmp_path / "script").write_text("#!/no/such/shell")
    with pytest.raises(PermissionError):
        run(tmp_path, script)
    script.chmod(0o700)
    with pytest.raises(FileNotFoundError, match="its interpreter was not found"):
        run(tmp_path, script)


@pytest.mark.parametrize(
    ("name", "flag", "limit", "shown"),
    [
        ("NOFILE", "n", 10, 10),
        ("NOFILE", "n", 100, 100),
        ("NOFILE", "n", -1, resource.getrlimit(resource.RLIMIT_NOFILE)[1]),
        ("AS", "v", 16 << 20, 16 << 10),
        ("FSIZE", "f", 1024, 1),
        ("CPU", "t", 1, 1),
        ("NPROC", "u", 1, 1),
        ("STACK", "s", 256 << 10, 256),
    ],
)
def test_a_program_has_its_umask_and_limits_and_we_keep_ours(tmp_path, name, flag, limit, shown):
    before = run(tmp_path, "bash", "-c", "umask; ulimit -a")[1:]
    settings = {"umask": 0o013, "limits": ((f"RLIMIT_{name}", limit),)}
    assert run(tmp_path, "bash", "-c", f"umask; ulimit -S{flag}", **settings)[1:] == (0, f"0013\n{shown}\n")
    assert run(tmp_path, "bash", "-c", "umask; ulimit -a")[1:] == before


@pytest.mark.parametrize(
    ("name", "code"),
    [("ENOENT", 127), ("EACCES", 126), ("E2BIG", 126), *((name, None) for name in ("ENOMEM", "ENFILE", "EIO"))],
)
def test_only_an_error_that_is_about_the_program_gives_an_exit_code(name, code):
    assert spawning.explain("x", OSError(getattr(errno, name), "why")) == (code, "cannot run x: why")
