"""What one archive is to hold."""

from typing import Self

from msgspec import Struct

from jss.model import digest
from jss.pilot.messages import Provide
from muster.messages.work import PythonEnvironment


class Request(Struct, frozen=True):
    name: str
    """Equal for the requests that one archive serves."""
    architecture: str
    glibc: str
    python: str
    """The version that the packages are for; or with a `prefix`, the bounds of the interpreter's, as conda has them."""
    prefix: str
    """Where the interpreter is to lie at the site."""
    files: dict[str, str]
    """The paths of the recipe and of the submitter's own packages, by their names."""

    @classmethod
    def of(cls, environment: PythonEnvironment, asked: Provide, files: dict[str, str]) -> Self:
        minor, first, last = environment.versions[0]
        python = f">=3.{minor}.{first},<=3.{minor}.{last}" if asked.prefix else asked.python
        facts = asked.architecture, asked.glibc, python, asked.prefix
        return cls(digest([*facts, "" if asked.prefix else environment.key]), *facts, files)

    @property
    def platform(self) -> str:
        return f"{self.architecture} with {f'glibc {self.glibc}' if self.glibc else 'musl'}"

    def __str__(self) -> str:
        if self.prefix:
            return f"Python {self.python.removeprefix('>=').partition(',')[0].rpartition('.')[0]} for {self.platform}"
        return f"the packages for Python {self.python} on {self.platform}"
