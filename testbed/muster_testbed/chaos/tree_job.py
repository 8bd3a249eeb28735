"""What a command of a chaos run does within `job.sh`: it notes the tree that it was given, and makes another.

Arguments: NAME SECONDS. It runs on a bare Python 3.9, and writes what it saw and made to `trees`, beside this script.
"""

import os
import random
import shutil
import sys
import time
from pathlib import Path

from muster_testbed import trees

INPUTS, MADE, RESULT = "in", "made", "result"


def main(name: str, seconds: str) -> None:
    seen, nonce = trees.snapshot(INPUTS), os.environ["nonce"]  # noqa: SIM112
    if os.path.exists(MADE):  # An earlier attempt ran here.
        for folder, _, _ in os.walk(MADE):
            os.chmod(folder, 0o700)
        shutil.rmtree(MADE)
    trees.grow(MADE, random.Random(name))
    time.sleep(float(seconds))
    Path(RESULT).write_text(nonce)
    (Path(__file__).with_name("trees") / nonce).write_text(ascii((os.getcwd(), seen, trees.snapshot(".", only=MADE))))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(error.errno)
