"""Which outputs of a DAG's earlier nodes a later one names among its inputs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

import jdl
from jdl import templates
from jdl.groups import Edges, Import


def is_glob(name: str) -> bool:
    return bool(re.search(r"[*?[]", name))


def entries(job: jdl.JobDescription) -> list[str]:
    """The names of what a job expects to be sent."""
    return [entry for entry in (*job.input_sandbox, job.stdin) if entry and not jdl.is_url(entry)]


def arrival(output: str, pattern: str) -> str:
    """The name under which an output arrives if `pattern` takes it, or the folder that it is in; else nothing."""
    parts, wanted = PurePosixPath(output).parts, PurePosixPath(pattern).parts
    if not 0 < len(wanted) <= len(parts) or not all(map(_matches, parts, wanted)):
        return ""
    return "/".join(parts[len(wanted) - 1 :]) + ("/" if output.endswith("/") else "")


def arrival_for(output: str, entry: str) -> str:
    """As `arrival`, for an entry of an input sandbox, of which only the last part matters."""
    name = PurePosixPath(entry).name
    return arrival(output, name) or arrival(output, str(PurePosixPath(output).parent / name))


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


class DeclaredOutputs:
    """The outputs that a DAG's nodes declare, to be looked up from their descendants."""

    def __init__(self, jobs: Sequence[Iterable[jdl.JobDescription]], edges: Sequence[Edges]) -> None:
        self._declared: dict[str, dict[int, str]] = defaultdict(dict)
        """For the last part of an output's name: each node that declares it, and the folder that it lies in."""
        for node, each in enumerate(jobs):
            for job in each:
                for output in (PurePosixPath(job.output_names.get(name, name)) for name in job.output_sandbox):
                    self._declared[templates.as_glob(output.name)][node] = templates.as_glob(str(output.parent))
        self._globs = [name for name in self._declared if is_glob(name)]
        self._parents: list[list[frozenset[int]]] = [[] for _ in jobs]
        for edge in edges:
            parents = frozenset(edge.parents)
            for child in edge.children:
                self._parents[child].append(parents)
        self._producers: dict[str, dict[int, str]] = {}
        self._nearest: dict[tuple[int, str], set[int]] = {}

    def imports(self, node: int, entry: str) -> list[Import]:
        """From the nearest ancestors that declare what `entry` names."""
        name = templates.as_glob(PurePosixPath(entry).name)
        if name not in self._producers:
            candidates = self._declared if is_glob(name) else self._globs
            alike = [name, *(each for each in candidates if _matches(name, each) or _matches(each, name))]
            self._producers[name] = {n: folder for each in alike for n, folder in self._declared.get(each, {}).items()}
        producers = self._producers[name]
        nearest = self._search(node, name, producers) if producers else set()
        return [Import(each, str(PurePosixPath(producers[each], name))) for each in sorted(nearest)]

    def _search(self, node: int, name: str, producers: dict[int, str]) -> set[int]:
        """The nearest generation of ancestors that has any of `producers`."""
        found: set[int] = set()
        generation, seen = {node}, {node}
        while generation and not found:
            groups = {group for each in generation for group in self._parents[each]}
            for group in groups:
                smaller = min(group, producers, key=len)
                found.update(each for each in smaller if each in group and each in producers)
            if not found:
                generation = set().union(*groups) - seen
                seen |= generation
                known = {each for each in generation if (each, name) in self._nearest}
                found = found.union(*(self._nearest[each, name] for each in known))
                generation -= known
        self._nearest[node, name] = found
        return found
