"""What a Snakefile needs in order to be read at a site that does not have its folder."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

from snakemake_executor_plugin_muster.jobs import flag

_LARGEST_GUESS = 10_000_000
"""In bytes. Snakemake's own archive of sources has the same limit."""
_USUAL_FOLDERS = ("config", "workflow")
_NEVER = {".git", ".snakemake", "__pycache__"}


def find_sources(workflow: Any, named: Iterable[str], homes: list[Path]) -> set[Path]:
    """Those that Snakemake knows of or the user `named`, and the small files in `homes` that look like sources."""
    for name in named:
        if not os.path.exists(name):
            raise WorkflowError(f"--muster-sources: {name} does not exist")
    sure = _files([*_declared(workflow), *named])
    made = {absolute(file) for job in workflow.dag.jobs for file in job.products()}
    guessed = (path for path in _files(_guessed(workflow)) if is_within(path, homes))
    return sure | {
        path for path in guessed if path.stat().st_size <= _LARGEST_GUESS and made.isdisjoint((path, *path.parents))
    }


def config_files(workflow: Any) -> list[Path]:
    """In the order in which they take effect. One that was read before a `workdir:` lies in the first folder."""
    given = list(workflow.overwrite_configfiles or ())
    stated = (name for name in workflow.configfiles if name not in given)
    found = (name if os.path.exists(name) else Path(workflow.workdir_init, name) for name in stated)
    return list(map(absolute, [*found, *given]))


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _declared(workflow: Any) -> Iterator[str | Path]:
    yield from (each.get_path_or_uri(secret_free=True) for each in workflow.included)
    yield from config_files(workflow)
    for rule in workflow.rules:
        for name in (rule.script, rule.notebook, rule.conda_env):
            if isinstance(name, str | Path):
                yield from _matching(Path(str(rule.basedir), name))
        yield from filter(None, (flag(each, "sourcecache_entry") for each in (*rule.input, *rule.params)))
    for job in workflow.dag.jobs:
        yield from filter(None, (flag(each, "sourcecache_entry") for each in job.input))


def _matching(path: Path) -> Iterable[Path]:
    """With wildcards in its name, it may be any file of the folder above them."""
    above, brace, _ = str(path).partition("{")
    return [Path(above + "x").parent] if brace else [path] if path.is_file() else []


def _guessed(workflow: Any) -> Iterator[str | Path]:
    here = Path.cwd()
    folders = {Path(workflow.basedir), *(here / name for name in _USUAL_FOLDERS)}
    scripts = {Path(str(rule.basedir), name) for rule in workflow.rules if (name := rule.script or rule.notebook)}
    folders |= {absolute(script).parent for script in scripts}
    yield from (folder for folder in folders if not here.is_relative_to(folder))
    yield from (module for script in scripts for module in script.parent.glob(f"*{script.suffix}"))
    yield from filter(os.path.isfile, _texts(workflow.config))  # Such as a table of samples.
    modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    yield from (
        name for name in modules if isinstance(name, str) and not name.startswith((sys.prefix, sys.base_prefix))
    )
    yield from _tracked()


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)


def _tracked() -> list[str]:
    try:
        listing = subprocess.run(["git", "ls-files", "-z", "--recurse-submodules"], capture_output=True).stdout
    except OSError:
        return []
    return list(filter(os.path.isfile, os.fsdecode(listing).split("\0")))


def _files(paths: Iterable[str | Path]) -> set[Path]:
    found = set()
    for path in map(absolute, paths):
        found.add(path)
        for folder, below, names in os.walk(path):
            below[:] = set(below) - _NEVER
            found.update(Path(folder, name) for name in names)
    return {path for path in found if path.is_file() and os.access(path, os.R_OK)}
