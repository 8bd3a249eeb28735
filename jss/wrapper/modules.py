"""Bash that makes environment modules work outside a login shell."""

import re

LOG_IN = (
    "{ before=$PATH; . /etc/profile; for each in ~/.bash_profile ~/.bash_login ~/.profile;"
    " do [ -e $each ] && { . $each; break; }; done; PATH=$before:$PATH; }"
)
"""Bash that reads what a login shell would, and keeps the `PATH` so far in front."""

_ML = re.compile(r"(?m)(?:^|[;&|(){!`]|\b(?:if|then|elif|else|do|time|eval)\s)\s*ml(?![\w./=-])")
"""`ml` as a command, and not as in `conda activate ml`."""


def with_modules(setup: str) -> str:
    """Setup lines, made to work where only a login shell knows `module` and `ml`."""
    used = [name for name, is_used in (("module", "module" in setup), ("ml", _ML.search(setup))) if is_used]
    return f"type {' '.join(used)} &>/dev/null || {LOG_IN} >/dev/null\n{setup}" if used else setup
