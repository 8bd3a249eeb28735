"""Pulling an image for a site that cannot."""

import errno
import os
import socket
from types import SimpleNamespace

from jdl import JobDescription
from jss.pilot.messages import Receipt
from jss.staging import postponement, urls
from jss.staging.image_transfer import ImageTransfer
from jss.staging.sandboxes import Sandboxes
from jss.staging.urls.registry import Registry
from muster.messages.work import Work
from tests.support.harness import in_a_loop


@in_a_loop
async def test_a_pull_that_finds_the_disk_full_is_made_again_after_a_pause(tmp_path, monkeypatch):
    def save(_, machine, target):
        tries.append(machine)
        if len(tries) == 1:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        target.write_bytes(b"image")

    tries, clock = [], SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(Registry, "save", save)
    monkeypatch.setattr(postponement, "time", clock)
    job = JobDescription(executable="true", container_image=f"docker://localhost/a@sha256:{'0' * 64}")
    transfer, dispatch = ImageTransfer(Sandboxes(tmp_path)), SimpleNamespace(order=SimpleNamespace(work=Work(job)))
    while not (receipt := await transfer.procure(dispatch, "x86_64")).wait:
        assert not receipt.error
    assert receipt.wait == f"its image waits for room on your machine: {os.strerror(errno.EDQUOT)}"
    assert await transfer.procure(dispatch, "x86_64") == receipt and len(tries) == 1
    clock.monotonic = lambda: 60
    while not (receipt := await transfer.procure(dispatch, "x86_64")).sha256:
        assert not receipt.error
    assert (receipt.size, len(tries)) == (5, 2)


@in_a_loop
async def test_a_registry_that_is_out_is_waited_for_but_not_for_ever(tmp_path, monkeypatch):
    async def answer():
        while (receipt := await transfer.procure(dispatch, "x86_64")) == Receipt():
            pass
        return receipt

    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(postponement, "time", clock)
    monkeypatch.setattr(urls, "PAUSES", ())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        image = f"docker://127.0.0.1:{deaf.getsockname()[1]}/a@sha256:{'0' * 64}"
        work = Work(JobDescription(executable="true", container_image=image))
        transfer, dispatch = ImageTransfer(Sandboxes(tmp_path)), SimpleNamespace(order=SimpleNamespace(work=work))
        assert not (receipt := await answer()).error and receipt.wait.startswith("its image waits for its registry: ")
        clock.monotonic = lambda: 4000
        while not (receipt := await answer()).error:
            pass
    assert "refused" in receipt.error and not receipt.wait
