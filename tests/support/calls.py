"""Scripts that use an executor, and calls that wait for their test."""

import os
import subprocess
import sys
import time

from muster_testbed.grid import until


def script(user, text, name="script.py"):
    user.write(name, text)
    return subprocess.Popen(
        [sys.executable, name], cwd=user.folder, env=user.environment, stdout=subprocess.PIPE, text=True
    )


def printed(process):
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text


def blocked(pool, path):
    """A call that has begun, and goes on until the file is removed. The file holds its process id."""

    def wait():
        path.with_suffix(".new").write_text(str(os.getpid()))
        path.with_suffix(".new").rename(path)
        while path.exists():
            time.sleep(0.01)
        return "released"

    future = pool.submit(wait)
    until(path.exists)
    return future
