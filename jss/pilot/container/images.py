"""Getting a job's image into the site's cache, and making sure that this node can start it."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import signal
import tarfile
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from jss.pilot.connection.file_transfer import TransferError
from jss.pilot.container import runtime
from jss.pilot.container.command import Container, to_bind
from jss.pilot.deadline import within
from jss.pilot.errors import ContainerFault, Fault, SoftwareError, lack_of_room
from jss.pilot.files.stage_in import check_room, on_disk
from jss.pilot.job.shell import last_line
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Image, Input, Procure, Run
from jss.pilot.process.spawning import shell
from jss.pilot.process.tree import Profile, read
from muster.files.landing import remove_tree
from muster.files.manifest import decode

if TYPE_CHECKING:
    from jss.pilot.job.context import PilotContext

_FILE, _FOLDER = "image.sif", "image"
"""What an entry of the cache holds."""
_ARCHIVE = "image.tar"
_TRIAL = 'echo "shell=$(command -v bash || echo /bin/sh)"; echo "image=$SINGULARITY_CONTAINER"'
_TRIAL_TIMEOUT = 600.0
"""A runtime that cannot mount a file may unpack all of it first."""
_OF_THE_RUNTIME = re.compile("(APPTAINER|SINGULARITY)_(?!CACHEDIR$)")
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
"""With any other signal, the runtime has crashed."""
_LONGEST_COMPLAINT = 300
_PATIENCE, _FEW_INPUTS = 2.0, 100


class _Result(NamedTuple):
    found: dict[str, list[str]]
    """The `name=value` lines that it printed."""
    complaint: str
    """Empty if it succeeded."""


class Images:
    """What a pilot has learnt of its node's runtime, and of the images that it has started."""

    def __init__(self, context: PilotContext) -> None:
        self.context = context
        self.runtime = runtime.Runtime("", "", "")
        self.must_unpack = False
        """The runtime cannot mount a file here, as on a node with no FUSE."""
        self.shells: dict[tuple[str, ...], str] = {}
        """For each image that has started, with the job's settings for the runtime: the shell that it has."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def turn(self, subject: str) -> asyncio.Lock:
        """Of the jobs that start together, one does the work and the others find it done."""
        return self._turns.setdefault(subject, asyncio.Lock())

    async def enter(self, order: Run, workspace: Workspace, held: ExitStack, tell: Callable[[str], None]) -> None:
        """Give the workspace its container, whose image stays in the cache until `held` is closed."""
        await _Entrance(self, order, workspace, held, tell).enter()

    def start_failure(self, workspace: Workspace) -> str:
        """Why the runtime did not get as far as the job's latest command; empty if it did."""
        if not workspace.container or workspace.container.has_started:
            return ""
        self.runtime, self.shells = runtime.Runtime("", "", ""), {}  # The next job finds out which is to blame.
        return f"its container could not be started: {_complaint(workspace.streams) or 'the runtime gave no reason'}"


class _Entrance:
    """One attempt's way into its container."""

    def __init__(
        self, images: Images, order: Run, workspace: Workspace, held: ExitStack, tell: Callable[[str], None]
    ) -> None:
        assert order.image
        self._images, self._context = images, images.context
        self._order, self._image, self._workspace = order, order.image, workspace
        self._runtime = images.runtime
        self._held, self._report = held, tell
        self._notice = asyncio.get_running_loop().call_later(_PATIENCE, tell, "its image is being made ready")
        self._name = decode(order.image.name)
        self._at_site = os.path.join(workspace.folder, os.path.expanduser(self._name))

    async def enter(self) -> None:
        if self._order.world:
            raise SoftwareError("a parallel job cannot run in a container")
        try:
            self._runtime = await self._find_runtime()
            folders = await on_disk(self._folders, len(self._order.inputs) < _FEW_INPUTS)
            container = Container(
                self._order, self._runtime.program, self._context.site, folders, self._workspace.private
            )
            async with self._images.turn(self._image.name):
                await self._make_ready(container)
        finally:
            self._notice.cancel()
        self._workspace.container = container

    def _tell(self, wait: str) -> None:
        self._notice.cancel()
        self._report(wait)

    async def _find_runtime(self) -> runtime.Runtime:
        """One that fails its survey is still tried: a site may forbid only the survey's kind of image."""
        images = self._images
        async with images.turn(""):
            if not (images.runtime.version or (images.runtime.program and images.shells)):
                images.runtime = runtime.Runtime.read(
                    (await self._run(shell(runtime.SURVEY, self._context.site))).found
                )
        if not images.runtime.program:  # The site's other nodes will have none either, and are good for other jobs.
            raise SoftwareError(f"{os.uname().nodename} has no Apptainer or Singularity; have `setup` load one")
        return images.runtime

    async def _make_ready(self, container: Container) -> None:
        is_file = self._image.kind != Image.FOLDER and not self._is_a_folder_at_site()
        is_unpacked = is_file and self._images.must_unpack
        container.image = await (self._unpacked() if is_unpacked else self._fetched())
        complaint = await self._try(container)
        if complaint and is_file and not is_unpacked and self._runtime.version:
            container.image = await self._unpacked()
            complaint = await self._try(container)
            self._images.must_unpack |= not complaint
        if complaint:
            raise self._failure("cannot be started", complaint)

    def _is_a_folder_at_site(self) -> bool:
        if self._image.kind == Image.AT_SITE and not os.path.exists(self._at_site):
            raise SoftwareError(f"the image {self._name} does not exist on {os.uname().nodename}")
        return self._image.kind == Image.AT_SITE and os.path.isdir(self._at_site)

    def _failure(self, what: str, complaint: str) -> SoftwareError:
        """The image is to blame only if the runtime starts other containers."""
        if problem := self._runtime.problem:
            return SoftwareError(f"on {os.uname().nodename}, {problem}")
        return SoftwareError(f"the image {self._name} {what}: {complaint}")

    def _folders(self) -> list[str]:
        """A warm interpreter goes on to other jobs, so all of the pilot's folders are seen."""
        workspace, context = self._workspace, self._context
        temporary = os.path.dirname(workspace.scratch.temporary())
        folders = [workspace.folder, context.spool.folder, temporary, context.site_cache.root]
        folders += [workspace.environment.get("HOME", "/"), "/cvmfs"]
        inputs = self._order.inputs if self._order.in_place else []
        return to_bind(folders, (os.path.join(workspace.folder, decode(each.source or each.name)) for each in inputs))

    async def _try(self, container: Container) -> str:
        """Start it, unless that has been done before. Returns what went wrong."""
        workspace, shells = self._workspace, self._images.shells
        environment = workspace.environment
        settings = [f"{name}={environment[name]}" for name in self._order.environment if _OF_THE_RUNTIME.match(name)]
        if (key := (container.image, self._image.folder, *settings)) not in shells:
            argv = container.around(["/bin/sh", "-c", _TRIAL], environment, workspace.folder, workspace.scratch.path)
            try:
                found, complaint = await within(_TRIAL_TIMEOUT, self._run(argv, environment))
            except TimeoutError:
                raise self._failure("cannot be started", f"it took over {_TRIAL_TIMEOUT:.0f} s") from None
            if complaint or not found["shell"]:
                return complaint or "its /bin/sh ran nothing"
            if os.path.isfile(container.image) and "/rootfs-" in "".join(found["image"]):
                return "the runtime unpacks it anew for every job"
            shells[key] = found["shell"][0]
        workspace.bash.program = shells[key]
        return ""

    # The cache.

    def _identity(self) -> tuple[object, ...]:
        if self._image.kind != Image.AT_SITE:
            return self._image.version, self._image.reference, self._image.reference and os.uname().machine
        status = os.stat(self._at_site)
        return os.path.realpath(self._at_site), status.st_size, status.st_mtime_ns

    async def _cached(self, name: str, make: Callable[[str], Awaitable[None]], label: str) -> str:
        key = hashlib.sha256(ascii((name, *self._identity())).encode()).hexdigest()
        entry = await self._context.site_cache.get("images", key, make, label)
        self._held.callback(entry.release)
        return os.path.join(entry.path, name)

    async def _fetched(self) -> str:
        if self._image.kind == Image.AT_SITE:
            return self._at_site
        if self._image.kind == Image.FOLDER:
            return await self._cached(_FOLDER, self._receive_folder, self._image.name)
        return await self._cached(_FILE, self._pull if self._image.reference else self._receive_file, self._image.name)

    async def _unpacked(self) -> str:
        async def unpack(entry: str) -> None:
            file = await self._fetched()
            self._tell("its image is being unpacked")
            if complaint := await self._build(entry, "build", "--sandbox", os.path.join(entry, _FOLDER), file):
                raise self._failure("cannot be unpacked", complaint)

        return await self._cached(_FOLDER, unpack, f"{self._image.name}, unpacked")

    async def _receive(self, path: str, digest: str, size: int) -> None:
        self._tell("its image is being sent to the site")
        wanted = Input(self._image.name, digest, size, False)
        check_room([wanted], os.path.dirname(path))
        await self._context.transfer.download(self._order.attempt, wanted, path)

    async def _receive_file(self, entry: str) -> None:
        await self._receive(os.path.join(entry, _FILE), self._image.version, self._image.size)

    async def _receive_folder(self, entry: str) -> None:
        await self._receive(archive := os.path.join(entry, _ARCHIVE), self._image.version, self._image.size)
        await on_disk(partial(_extract, archive, os.path.join(entry, _FOLDER)))
        os.unlink(archive)

    async def _pull(self, entry: str) -> None:
        self._tell("its image is being pulled")
        options = [] if self._image.has_tls else ["--no-https"]
        complaint = await self._build(entry, "pull", *options, _FILE, self._image.reference)
        if complaint and self._image.by_jss:
            complaint = await self._pull_through_jss(entry)
        if complaint:
            raise self._failure("cannot be pulled", complaint)

    async def _pull_through_jss(self, entry: str) -> str:
        """For a node that cannot reach the registry, or lacks the user's login to it. Returns what went wrong."""
        self._tell("its image is being pulled by your machine, as the site cannot")
        request = Procure(self._order.attempt, 0, os.uname().machine)
        try:
            size, digest = await self._context.transfer.procure(request, self._tell)
        except TransferError as error:
            raise SoftwareError(str(error)) from None
        if self._image.reference.startswith("oras:"):
            await self._receive(os.path.join(entry, _FILE), digest, size)
            return ""
        await self._receive(os.path.join(entry, _ARCHIVE), digest, size)
        self._tell("its image is being converted")
        complaint = await self._build(entry, "build", _FILE, f"oci-archive:{_ARCHIVE}")
        os.unlink(os.path.join(entry, _ARCHIVE))
        return complaint

    # The runtime's commands.

    async def _build(self, entry: str, command: str, *arguments: str) -> str:
        """Returns what went wrong. Layers stay out of the user's home: on the node's disk, if that has room."""
        argv = [self._runtime.program, "--silent", command, "--force", *arguments]
        for parent in (self._workspace.scratch.temporary(), entry):
            os.mkdir(temporary := os.path.join(parent, "layers"))
            variables = dict.fromkeys(("TMPDIR", "APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR"), temporary)
            try:
                complaint = (await self._run(argv, self._context.site | variables, entry)).complaint
            finally:
                await on_disk(partial(remove_tree, temporary))
            if not lack_of_room(complaint):
                return complaint
        raise OSError(complaint)

    async def _run(self, argv: list[str], environment: dict[str, str] | None = None, folder: str = "") -> _Result:
        """Under a keeper, so that nothing of it outlives the attempt or the pilot."""
        workspace, context = self._workspace, self._context
        out, err = workspace.private("image.out"), workspace.private("image.err")
        with open(os.devnull, "rb") as nothing, open(out, "wb") as output, open(err, "wb") as errors:
            streams = [each.fileno() for each in (nothing, output, errors)]
            process = context.keepers.start(
                argv, environment or context.site, folder or workspace.folder, streams, Profile()
            )
            try:
                await asyncio.wait([process.ended])
            finally:
                process.kill()
                await asyncio.wait([process.ended])
        code, complaint = process.ended.result()[:2]
        if code is None or -code in _FROM_OUTSIDE:
            kind = Fault if code is None else ContainerFault
            raise kind(complaint or f"{argv[0]} was killed while it prepared the image {self._name}")
        found = defaultdict(list)
        for name, _, value in (line.partition("=") for line in read(out).splitlines()):
            found[name].append(value)
        return _Result(found, (complaint or _complaint([out, err]) or f"exit code {code}") if code else "")


def _complaint(streams: list[str]) -> str:
    """The runtime puts the cause last, after every step that led there, and those name paths in the cache."""
    line = re.sub(r"^(FATAL|ERROR)\s*:\s*|/\S*/images/\w+/\w+/", "", last_line(streams, 10 * _LONGEST_COMPLAINT))
    return line if len(line) <= _LONGEST_COMPLAINT else f"...{line[-_LONGEST_COMPLAINT:]}"


def _extract(archive: str, folder: str) -> None:
    with tarfile.open(archive) as packed:
        # It is the job's own, and an image's links lead to absolute paths, which newer Pythons refuse by default.
        packed.extraction_filter = lambda member, _: member
        packed.extractall(folder)
