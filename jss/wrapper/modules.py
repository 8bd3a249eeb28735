"""Bash that makes environment modules work outside a login shell."""

LOG_IN = (
    "{ before=$PATH; . /etc/profile; for each in ~/.bash_profile ~/.profile; do [ -e $each ] && . $each && break; done;"
    " PATH=$before:$PATH; }"
)
"""Bash that reads what a login shell would, and keeps the `PATH` so far in front."""


def with_modules(setup: str) -> str:
    """Setup lines, made to work where only a login shell knows `module`."""
    return f"type module &>/dev/null || {LOG_IN} >/dev/null\n{setup}" if "module" in setup else setup
