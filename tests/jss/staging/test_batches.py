"""Small outputs are delivered together, and wait for nothing slow."""

import asyncio
import select
import socket
from contextlib import ExitStack

import pytest

from jss.staging.batches import Batches
from jss.staging.turns import Turns
from jss.store import Store
from muster.messages import jss as m
from tests.support.jss_client import JSSClient
from tests.support.trees import texts


def test_requests_that_wait_together_are_served_together_and_a_hung_folder_holds_up_no_other():
    served, tasks = [], []

    async def serve(folder, requests):
        await (asyncio.Event().wait() if folder == "hung" else asyncio.sleep(0))
        served.append(requests)
        return [ValueError() if each == 1 else -each for each in requests]

    async def main():
        batches = Batches(serve, lambda work: tasks.append(asyncio.create_task(work)), size=3, at_once=1)
        for number in range(100):
            batches.ask("hung", number)
        answers = await asyncio.gather(*(batches.ask("a", number) for number in range(5)), return_exceptions=True)
        return [*answers, await batches.ask("a", 5)]

    first, error, *rest = asyncio.run(main())
    assert (first, type(error), rest) == (0, ValueError, [-2, -3, -4, -5])
    assert served == [[0, 1, 2], [3, 4], [5]]


def test_a_member_that_had_begun_to_deliver_goes_first_after_any_number_of_crashes(tmp_path):
    async def main():
        turns = Turns(copies, set())
        turns.take(1, {"a"})
        turns.take(2, {"b"})
        turns.save()
        turns = Turns(copies, copies.turns())
        await turns.wait(2, {"b"})
        turns.take(2, {"b"})
        turns.save(2)
        turns, order = Turns(copies, copies.turns()), []

        async def deliver(member, path):
            await turns.wait(member, {path})
            turns.take(member, {path})
            order.append(member)
            await asyncio.sleep(0)
            turns.end(member)

        await asyncio.gather(deliver(3, "a"), deliver(2, "b"), deliver(1, "a"))
        return order

    copies = (store := Store(tmp_path / "jss.db")).copies
    assert asyncio.run(main()) == [2, 1, 3]
    store.sql.close()


@pytest.fixture
def client(user):
    user.configure({"local": {"cpus": 2}})
    user.cli("up")
    return JSSClient(user)


def test_urls_that_hang_hold_up_no_small_output_whether_or_not_its_name_is_free(client, tmp_path):
    (folder := tmp_path / "results").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as calls:
        server.settimeout(60)
        for number in range(4):
            url = f"http://127.0.0.1:{server.getsockname()[1]}/{number}"
            client.start("echo > a", output_sandbox=("a",), output_destinations={"a": url})
        for _ in range(4):
            calls.enter_context(server.accept()[0])
        for text in ("free", "taken"):
            ended = client.run(f"printf %9000s {text} > a", output_sandbox=("a",), deliver_to=folder)
            assert ended.outcome is m.Outcome.DONE and texts(folder) == {"a": text.rjust(9000)}
        assert not select.select([server], [], [], 0)[0], "the URLs were given up first, and tried again"
