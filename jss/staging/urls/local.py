"""`file` URLs."""

import shutil
from pathlib import Path
from urllib.parse import SplitResult, unquote

from jss.staging.urls.faults import PermanentError
from muster.files.landing import Lander, Replaceable
from muster.files.manifest import attributes_at, encode
from muster.messages.work import InputFile


class LocalFile:
    def __init__(self, url: SplitResult) -> None:
        self._path = Path(unquote(url.path))

    def fetch(self, draft: Path) -> None:
        self._check_kind()
        shutil.copyfile(self._path, draft)

    def store(self, source: Path) -> None:
        """Replaces whatever is there: the caller has decided that it may."""
        self._check_kind()
        entry = InputFile(encode(self._path.name), "", 0, **attributes_at(str(source), source.stat()))
        lander = Lander(str(self._path.parent), "copy", Replaceable(everything=True))
        lander.land(entry, lambda draft: shutil.copyfile(source, draft))
        lander.finish()

    def _check_kind(self) -> None:
        """A pipe or a device could be read for ever, and must not be replaced."""
        if self._path.exists() and not self._path.is_file():
            raise PermanentError("it is not a regular file")
