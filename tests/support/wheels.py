"""Python packages and indexes for tests."""

import base64
import http.server
import inspect
import threading
from contextlib import contextmanager
from functools import partial

from muster_testbed.wheels import wheel
from tests.support.harness import CALLERS_HOME


def index_settings(user):
    """For a test that needs the real index: the caller's settings, but not the caller's cache."""
    return {"HOME": str(CALLERS_HOME), "XDG_CACHE_HOME": str(user.folder.with_name("cache"))}


def project(folder, name, dependencies=(), building="", **options):
    """A project with a build backend of its own, whose module ends with the text of its `code.txt`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "code.txt").write_text("")
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">=3.9"\ndependencies = {list(dependencies)}\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "backend.py").write_text(
        f"{inspect.getsource(wheel)}\ndef build_wheel(folder, *_, **__):\n    {building}\n"
        f"    code = open('code.txt').read()\n"
        f"    return wheel(folder, {name!r}, code=code, requires={list(dependencies)}, **{options}).name\n"
    )
    return folder


@contextmanager
def private_index(folder, password):
    """Serves `folder`, with one folder of files for each package, to whoever has the password. Yields a server."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            server.requests.append(self.path)
            if self.headers["Authorization"] == f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}":
                return server.gate.wait() and super().send_head()
            return self.send_error(401)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.url, server.requests = f"http://me:{password}@127.0.0.1:{server.server_port}/", []
        server.gate, server.handle_error = threading.Event(), lambda *_: None
        server.gate.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.gate.set()
            server.shutdown()
