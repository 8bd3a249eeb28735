"""The program that makes one archive. It reads a `Request`, and prints why it failed.

It may outlive a JSS that was killed. The next one's then waits for its lock, and finds the archive made.
"""

import fcntl
import os
import re
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import msgspec

from jss.environments import interpreter, packages
from jss.environments.request import Request
from jss.pilot.errors import lack_of_room
from muster.environments.recipe import RECIPE, WHEELS, Recipe, UvFailed
from muster.errors import MusterError, describe
from muster.files import atomic
from muster.files.landing import remove_tree

_FASTEST = 1
_LOCAL_URL = re.compile(r"""(?<!\+)file://(/[^\s"',]*)""")


def build(request: Request, folder: Path) -> None:
    """The archive is named by its digest, and a link with the request's name leads to it."""
    folder.mkdir(exist_ok=True)
    link, draft = folder / request.name, folder / f"{request.name}.draft"
    with open(folder / f"{request.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if link.exists():
            return
        remove_tree(str(draft))
        draft.mkdir()
        try:
            install = interpreter.install if request.prefix else packages.install
            tree = install(request, _for_this_machine(_recipe_of(request), draft / WHEELS), draft)
            with tarfile.open(packed := draft / "packed", "w:gz", compresslevel=_FASTEST) as archive:
                for path in sorted(tree.iterdir()):
                    archive.add(path, path.name)
            atomic.sync(packed)
            packed.replace(folder / (digest := atomic.sha256(packed)))
            link.unlink(missing_ok=True)
            link.symlink_to(digest)
        finally:
            remove_tree(str(draft))


def _recipe_of(request: Request) -> Recipe:
    try:
        return msgspec.json.decode(Path(request.files[RECIPE]).read_bytes(), type=Recipe)
    except (KeyError, msgspec.DecodeError) as error:
        raise MusterError(f"the job came with no readable {RECIPE}. Submit it again.") from error


def _for_this_machine(recipe: Recipe, copies: Path) -> Recipe:
    """The submitter's may be another. For a folder of wheels that is not here, there are `copies` of those chosen."""
    kept = {k: v for k, v in recipe.variables.items() if k == "PATH" or not v.startswith("/") or os.path.exists(v)}
    own = {name: os.environ[name] for name in ("HOME", "SSH_AUTH_SOCK") if name in os.environ}

    def present(text: str) -> str:
        return _LOCAL_URL.sub(lambda url: url[0] if os.path.exists(unquote(url[1])) else copies.as_uri(), text)

    variables, files = ({name: present(text) for name, text in each.items()} for each in (own | kept, recipe.files))
    return msgspec.structs.replace(recipe, variables=variables, files=files)


def _keep_log(text: str, path: Path) -> str:
    """Returns the last line of the complaint. A full disk may show only far up in the log."""
    if lack := lack_of_room(text):
        return lack
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        return f"Its log cannot be kept: {describe(error)}"
    return f"The whole log is {path}"


def main() -> int:
    try:
        request, folder = msgspec.json.decode(sys.stdin.buffer.read(), type=Request), Path(sys.argv[1])
    except msgspec.DecodeError:  # The JSS was killed before it had asked.
        return 1
    try:
        build(request, folder)
    except UvFailed as failure:
        reason = f"{failure}\n  {_keep_log(failure.log, folder / f'{request.name}.log')}"
    except (MusterError, OSError) as error:
        reason = describe(error)
    else:
        return 0
    with suppress(BrokenPipeError):  # The JSS that asked has gone.
        os.write(1, f"{request} cannot be had: {reason}".encode(errors="replace"))
    return 1


if __name__ == "__main__":
    sys.exit(main())
