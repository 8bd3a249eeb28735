"""What is in a folder. As a script, it is the job of the tests that send random ones."""

import random
import sys
from pathlib import Path

from muster_testbed.trees import grow, snapshot


def texts(top):
    return {str(path.relative_to(top)): path.read_text() for path in Path(top).rglob("*") if path.is_file()}


if __name__ == "__main__":
    print(ascii(snapshot("in")))
    grow("made", random.Random(sys.argv[1]))
    Path("result").write_text(sys.argv[1])
    print(ascii(snapshot("made")))
