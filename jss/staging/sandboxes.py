"""The files that the JSS holds: inputs by content, and outputs by dispatch.

No name that a user or a pilot chose is part of a path here, but that of a file which an output replaced. Every
method blocks on the disk, so the daemon calls them in threads.
"""

import errno
import hashlib
import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from muster.errors import NoRoom, Refused, describe
from muster.files import atomic, manifest
from muster.files.batch_landing import sync_all
from muster.files.landing import Lander, Replaceable
from muster.messages.jss import Upload
from muster.messages.work import InputFile, OutputFile

_RESERVE, _BLOCK = 32 << 20, 4096
_FULL = (errno.ENOSPC, errno.EDQUOT)


class Sandboxes:
    def __init__(self, folder: Path) -> None:
        self._inputs = folder / "inputs"
        self._outputs = folder / "outputs"
        self._incoming = folder / "incoming"
        self._inputs_lock = threading.Lock()
        shutil.rmtree(self._incoming, ignore_errors=True)
        for each in (self._inputs, self._outputs, self._incoming):
            each.mkdir(exist_ok=True)

    def missing(self, digests: list[str]) -> list[str]:
        """The inputs that are not here. The caller will count on the others, so they are marked as wanted now."""
        return [digest for digest in digests if not self._mark_wanted(digest)]

    def _mark_wanted(self, digest: str) -> bool:
        with self._inputs_lock, suppress(FileNotFoundError):
            os.utime(self._inputs / digest)
            return True
        return False

    def remove_inputs(self, digests: list[str], unwanted_since: float) -> list[str]:
        """Returns the inputs that stay, as they came or were asked for after that time."""
        spared = []
        for digest in digests:
            with self._inputs_lock, suppress(FileNotFoundError):
                # Not the time of modification, which an output keeps when it is linked here.
                if (self._inputs / digest).stat().st_ctime > unwanted_since:
                    spared.append(digest)
                else:
                    (self._inputs / digest).unlink()
        return spared

    def unwanted_inputs(self, prefix: str, since: float) -> list[str]:
        found = []
        for name in os.listdir(self._inputs):
            with suppress(FileNotFoundError):
                if name.startswith(prefix) and len(name) == 64 and (self._inputs / name).stat().st_ctime <= since:
                    found.append(name)
        return found

    def remove_outputs(self, dispatches: list[int]) -> None:
        for number in dispatches:
            with suppress(FileNotFoundError):
                shutil.rmtree(self._outputs / str(number))
        atomic.sync(self._outputs)

    def remove_files(self, keys: list[str]) -> None:
        for key in keys:
            (self._outputs / key).unlink(missing_ok=True)

    def receive_input(self, chunk: Upload) -> None:
        if not self.missing([chunk.sha256]):
            return
        draft = self._incoming / chunk.transfer
        try:
            if _write(draft, chunk.offset, chunk.data) < chunk.offset:
                raise Refused("the JSS restarted during an upload; submit again")
            if chunk.offset + len(chunk.data) >= chunk.size:
                if atomic.sha256(draft) != chunk.sha256:
                    raise Refused("an input file changed while it was being sent; submit again")
                self._keep(draft, chunk.sha256)
        except (OSError, Refused) as error:
            draft.unlink(missing_ok=True)
            if isinstance(error, OSError) and error.errno in _FULL:
                raise NoRoom(describe(error)) from None
            raise

    def receive_inputs(self, files: dict[str, bytes]) -> None:
        if any(hashlib.sha256(content).hexdigest() != digest for digest, content in files.items()):
            raise Refused("an input file changed while it was being sent; submit again")
        start, folder = f"{self._incoming}/{os.urandom(16).hex()}", os.open(self._incoming, os.O_RDONLY)
        drafts = {digest: f"{start}.{number}" for number, digest in enumerate(files)}
        try:
            _check_room(self._incoming, sum(len(each) + _BLOCK for each in files.values()))
            for digest, draft in drafts.items():
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.write(files[digest])
            sync_all(folder, drafts.values())
            for digest, draft in drafts.items():
                os.replace(draft, f"{self._inputs}/{digest}")
            atomic.sync(self._inputs)
        except OSError as error:
            for draft in drafts.values():
                Path(draft).unlink(missing_ok=True)
            if error.errno in _FULL:
                raise NoRoom(f"{self._incoming}: {error.strerror}") from None
            raise
        finally:
            os.close(folder)

    def import_input(self, name: str, copy_to: Callable[[Path], object]) -> InputFile:
        draft = self._incoming / os.urandom(16).hex()
        try:
            copy_to(draft)
            file = InputFile(name, atomic.sha256(draft), draft.stat().st_size)
            self._keep(draft, file.sha256)
        finally:
            draft.unlink(missing_ok=True)
        return file

    def share(self, outputs: list[OutputFile]) -> list[InputFile]:
        """Make stored outputs into inputs as well. Neither is ever written again, so they can be one file."""
        for output in outputs:
            if manifest.is_file(output) and self.missing([output.sha256]):
                self._duplicate(output, self._inputs / output.sha256)
        atomic.sync(self._inputs)
        return [
            InputFile(each.name, each.sha256, each.size, fetched=True, **manifest.attributes(each)) for each in outputs
        ]

    def copy_output(self, output: OutputFile, target: Path) -> None:
        """Give a stored output a second, durable name within the JSS's folder."""
        target.parent.mkdir(parents=True, exist_ok=True)
        self._duplicate(output, target)
        for folder in (each for each in target.parents if each.is_relative_to(self._inputs.parent)):
            atomic.sync(folder)

    def journal(self, dispatch: int) -> str:
        """The journal of the `Lander` that delivers a dispatch's outputs."""
        return f"{self._outputs}/{dispatch}/journal"

    def replaced(self, dispatch: int) -> Path:
        return self._outputs / str(dispatch) / "replaced"

    def covered(self, dispatch: int) -> Path:
        """Files that exist elsewhere too, and are kept only to be put back if a member's output moves away."""
        return self._outputs / str(dispatch) / "covered"

    def keep_file(self, store: Path, name: str, path: str) -> Path:
        """Keep a user's file in a dispatch's `replaced` or `covered`, for as long as its outputs."""
        lander = Lander(str(store), "again", Replaceable())
        status = os.lstat(path)
        entry = InputFile(name, "", status.st_size, **manifest.attributes_at(path, status))
        try:
            kept = lander.land(entry, lambda draft: shutil.copyfile(path, draft))
            lander.finish()
        except OSError as error:
            if error.errno in _FULL:
                raise NoRoom(f"{path} cannot be kept in {lander.folder}: {error.strerror}") from None
            raise
        return Path(kept.path)

    def is_full(self) -> bool:
        """It tries a write, as a quota shows in no other way."""
        probe = self._outputs / os.urandom(16).hex()
        try:
            _write(probe, 0, b"\0")
        except OSError as error:
            return error.errno in _FULL
        finally:
            probe.unlink(missing_ok=True)
        return False

    def keeps_replaced(self, dispatch: int) -> bool:
        return self.replaced(dispatch).exists()

    def _duplicate(self, output: OutputFile, target: Path) -> None:
        draft = self._incoming / os.urandom(16).hex()
        try:
            if output.content is None:
                _link_or_copy(self._outputs / output.key, draft)
            else:
                _write(draft, 0, output.content)
            if atomic.sha256(draft) != output.sha256:
                raise Refused(f"the stored copy of {output.name} is damaged; run the job again")
            atomic.sync(draft)
            draft.replace(target)
        except OSError as error:
            refusal = NoRoom if error.errno in _FULL else Refused
            raise refusal(f"the output {output.name} cannot be passed on: {describe(error)}") from None
        finally:
            draft.unlink(missing_ok=True)

    def _keep(self, draft: Path, digest: str) -> None:
        atomic.sync(draft)
        draft.replace(self._inputs / digest)
        atomic.sync(self._inputs)

    def read_input(self, digest: str, offset: int) -> bytes:
        return _read(self.input_path(digest), offset)

    def input_path(self, digest: str) -> Path:
        return self._inputs / digest

    def write_output(self, key: str, offset: int, data: bytes) -> int:
        """Returns how much is now held, which is less than `offset` if the sender must go back."""
        path = self._outputs / key
        path.parent.mkdir(exist_ok=True)
        return _write(path, offset, data)

    def seal_output(self, key: str, size: int, digest: str) -> int:
        """Make an output durable if it is whole and right. Otherwise, return where to resume."""
        path = self._outputs / key
        held = self.write_output(key, size, b"")
        if held < size:
            return held
        os.truncate(path, size)
        if atomic.sha256(path) != digest:  # The job rewrote what had been sent while it ran.
            os.truncate(path, 0)
            return 0
        for each in (path, path.parent, self._outputs):
            atomic.sync(each)
        return size

    def read_output(self, key: str, offset: int) -> bytes:
        return _read(self._outputs / key, offset)

    def size_of_output(self, key: str) -> int:
        try:
            return (self._outputs / key).stat().st_size
        except FileNotFoundError:
            return 0

    def output_path(self, key: str) -> Path:
        return self._outputs / key


def read_whole(files: list[Path | bytes]) -> bytes:
    """Their contents, one after another, up to a chunk's length or to the first that cannot be read."""
    contents = bytearray()
    with suppress(OSError):
        for each in files:
            room = atomic.CHUNK - len(contents)
            if isinstance(each, bytes):
                contents += each[:room]
                continue
            with open(each, "rb", buffering=0) as file:
                contents += file.read(min(os.fstat(file.fileno()).st_size, room))
    return bytes(contents)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some filesystems have no hard links.
        shutil.copyfile(source, target)


def _read(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(atomic.CHUNK)


def _check_room(folder: Path, size: int) -> None:
    """Room is left for the databases: while they can commit, jobs can be cancelled and the cause be told."""
    disk = os.statvfs(folder)
    if size and disk.f_bavail * disk.f_frsize - size < min(_RESERVE, disk.f_blocks * disk.f_frsize // 4):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _write(path: Path, offset: int, data: bytes) -> int:
    try:
        _check_room(path.parent, len(data))
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            if (held := file.seek(0, os.SEEK_END)) < offset:
                return held
            file.seek(offset)
            file.write(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    return offset + len(data)
