"""Running a batch system's commands, wherever they come from: the `PATH`, the login files, or the site's `setup`.

A `setup` may be slow. So it is run once, and later commands are given only the variables that it set.
"""

import asyncio
import base64
import re
import shlex

from jss.sites import scripts
from jss.sites.adaptor import NotSent, SiteError
from jss.sites.fresh_login import PILOT_PATH
from jss.sites.retry_gate import RetryGate
from jss.sites.runner import Runner
from jss.wrapper.modules import LOG_IN
from muster.batch_systems import LIST_MODULES, NAMES
from muster.config.settings import SiteConfig

_MISSING, _VARIABLES = "MUSTER-NO-COMMANDS", "MUSTER-VARIABLES="
_SHOW_VARIABLES = f"echo; echo {_VARIABLES}$(env -0 | base64 -w0)"
_PATIENCE = 120
_LOADS_THEM = re.compile(rf"\b(module|ml)\s[^\n;&|#]*(?<![\w.-])({NAMES})(?![\w.-])", re.IGNORECASE)
"""Such a `setup` chooses the cluster or the version, even if there are other commands without it."""
_SHELLS_OWN = {"_", "PWD", "OLDPWD", "SHLVL", "SHELLOPTS", "BASHOPTS", "BASH_ENV", "ENV"}


class NoCommands(NotSent):
    """The site was reached, but its batch commands were not found."""


class BatchCommands:
    def __init__(self, runner: Runner, site: SiteConfig, program: str) -> None:
        self.retries = RetryGate()
        self._runner = runner
        self._site = site
        self._program = program
        self._found = f"command -v {shlex.quote(program)} >/dev/null"
        self._exports: str | None = None if _LOADS_THEM.search(site.setup) else ""
        self._searching = asyncio.Lock()

    async def run(self, script: str) -> str:
        # Many sites put their batch commands on the PATH only in a login shell.
        steps = [f"{self._found} || . /etc/profile &>/dev/null"]
        if re.fullmatch(r"[\w.+-]+", self._program):  # A `batch` site's command may start with any shell syntax.
            steps.append(f"{self._found} || {{ echo {_MISSING} >&2; exit 127; }}")
        exports = self._exports
        for is_last in (False, True):
            try:
                if exports is not None:
                    return await self._runner.run("\n".join([exports, *steps, script]))
            except SiteError as error:
                if _MISSING not in str(error):
                    raise
            if not is_last:
                exports = await self._replace(exports)
        raise NoCommands(f"`{self._program}` is not a program on the `PATH`; have the site's `setup` put it there")

    async def _replace(self, stale: str | None) -> str:
        async with self._searching:
            if self._exports is None or self._exports == stale:
                self.retries.check()
                self._exports = await self._search()
                self.retries.reset()
            return self._exports

    async def _search(self) -> str:
        if self._site.setup and (change := await self._change_by(scripts.setup(self._site))):
            return _for_commands_only(*change)
        if change := await self._change_by(LOG_IN):
            return _exports(change[1])
        raise self.retries.failed(await self._advice(), kind=NoCommands)

    async def _change_by(self, lines: str) -> tuple[dict[str, str], dict[str, str]] | None:
        """If these lines make the commands appear: the variables before them, and those that they set."""
        output = await self._briefly(
            f"{_SHOW_VARIABLES}\n{{ {lines}\n}} >/dev/null\n{self._found} && {{ {_SHOW_VARIABLES}; }}"
        )
        shown = [_variables(each) for each in re.findall(f"(?m)^{_VARIABLES}(\\S*)$", output)]
        if len(shown) != 2:
            return None
        return shown[0], {name: value for name, value in shown[1].items() if shown[0].get(name) != value}

    async def _advice(self) -> str:
        load = f'(module load "$each" && {self._found}) &>/dev/null && echo "module=$each"'
        output = await self._briefly(f"{LOG_IN} >/dev/null\nfor each in $({LIST_MODULES}); do {load}; done")
        where = f"{self._site.login or 'this machine'} has no `{self._program}` in a login shell"
        where += ", or after the `setup`" if self._site.setup else ""
        if module := re.search(r"(?m)^module=(.+)", output):
            return f"{where}; begin the site's `setup` with `module load {module[1]}`"
        return f"{where}; have the site's `setup` put it on the `PATH`, or correct its `kind`"

    async def _briefly(self, script: str) -> str:
        try:
            return await self._runner.run(scripts.briefly(script, _PATIENCE), _PATIENCE + 10)
        except NotSent:
            raise
        except SiteError as error:
            raise self.retries.failed(f"looking for `{self._program}`: {error}", kind=NoCommands) from None


def _variables(encoded: str) -> dict[str, str]:
    entries = (entry.partition("=") for entry in base64.b64decode(encoded).decode(errors="replace").split("\0"))
    return {
        name: value
        for name, _, value in entries
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in _SHELLS_OWN
    }


def _exports(variables: dict[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}; " for name, value in variables.items())


def _for_commands_only(before: dict[str, str], changed: dict[str, str]) -> str:
    """A pilot may inherit these variables, and must run the `setup` afresh: a module would count as loaded already."""
    undo = _exports({name: before[name] for name in changed if name in before and name != "PATH"})
    undo += f"unset {' '.join(name for name in changed if name not in before)}"
    return f"export {PILOT_PATH}=${{{PILOT_PATH}:-$PATH}}; {_exports(changed | {scripts.UNDO_SETUP: undo})}"
