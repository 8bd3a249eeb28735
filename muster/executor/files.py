"""The files of calls, by content. Each waits in a temporary file until the JSS has it, and is sent once."""

import hashlib
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from muster.errors import NoRoom, describe
from muster.files.manifest import CALL_FOLDER
from muster.messages.work import InputFile
from muster.submission import upload

_TRUSTED_FOR = 3600.0
"""The JSS keeps for a day an input that it has been asked about, even if no job needs it."""


class Files:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsent: dict[str, tuple[Path, int]] = {}
        self._sent_at: dict[str, float] = {}

    def add(self, content: bytes | memoryview, name: str = "") -> InputFile:
        """It is known to the worker by that name, or else by its digest."""
        digest = hashlib.sha256(content).hexdigest()
        file = InputFile(CALL_FOLDER + (name or digest), digest, len(content))
        self.keep(file, content)
        return file

    def keep(self, file: InputFile, content: bytes | memoryview) -> None:
        """As `add`, for content whose entry is known."""
        with self._lock:
            if file.sha256 in self._unsent or time.time() - self._sent_at.get(file.sha256, 0) < _TRUSTED_FOR:
                return
            try:
                with tempfile.NamedTemporaryFile(prefix="muster-", delete=False) as draft:
                    self._unsent[file.sha256] = Path(draft.name), file.size
                    draft.write(content)
            except OSError as error:
                self._drop(file.sha256)
                raise NoRoom(f"cannot set a call's data aside: {describe(error)}; choose another TMPDIR") from None

    def send(self, files: Iterable[InputFile], call: upload.Call) -> None:
        sources = {each.sha256: self._unsent[each.sha256] for each in files if each.sha256 in self._unsent}
        upload.send_files(sources, call)
        with self._lock:
            for digest in sources:
                self._sent_at[digest] = time.time()
                self._drop(digest)

    def _drop(self, digest: str) -> None:
        if found := self._unsent.pop(digest, None):
            found[0].unlink(missing_ok=True)

    def close(self) -> None:
        with self._lock:
            for digest in list(self._unsent):
                self._drop(digest)
