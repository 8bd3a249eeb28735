"""Others' files, which the repository does not hold: job files, official schemas and the specification.

They are looked for in a folder `shared` beside the checkout. A test that needs them skips where they are absent.
"""

import pytest

from tests.support.harness import ROOT

SHARED = ROOT.parent / "shared"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}")
    return SHARED / name


def corpus(pattern):
    return [path for path in shared("corpus").glob(pattern) if path.is_file()]


def specification():
    return next(shared("spec").glob("002_*.txt")).read_text()
