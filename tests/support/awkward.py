"""Text that a shell, a batch script or an XML document would change if it were quoted wrongly."""

import json

ARGUMENTS = ["a b", "", " ", "$HOME", "it's", '"q"', "x\ny", "ü,*", "\\n`id`", ":", "--json"]
NAME = 'it\'s $a "ü", b\nc'
VALUE = f"$PATH ${{y}} {NAME} "
_PROGRAM = """
import json, os, shutil, sys
shutil.copy(sys.argv[1], "from " + sys.argv[1])
print(json.dumps([sys.argv[2:], dict(os.environ)]))
"""


def assert_it_arrives_unchanged(user):
    """As arguments, a value, and the names of an input and an output. Returns the job's variables."""
    user.write(NAME, "content")
    options = ["--env", f"V={VALUE}", "--input", NAME, "--output", f"from {NAME}"]
    arguments, variables = json.loads(
        user.cli("run", *options, "--", "python3", "-c", _PROGRAM, NAME, *ARGUMENTS).stdout
    )
    assert (arguments, variables["V"], user.lines(f"from {NAME}")) == (ARGUMENTS, VALUE, ["content"])
    return variables
