"""A client of a real JSS, for descriptions that are built by hand."""

import asyncio
import hashlib
import itertools
import os

import msgspec

from jdl import JobDescription
from jss import JSS
from muster.files import manifest
from muster.messages import jss as m
from muster.messages.work import InputFile, Origin, Work
from muster_testbed.grid import until


class JSSClient:
    """Gives the JSS orders, as an agent does."""

    def __init__(self, user):
        self.user, self._cursor, self._ended = user, m.Cursor(), {}
        self._jobs, self._batches = itertools.count(1), itertools.count(1)

    def _with_service(self, action):
        async def act():
            with JSS.of(self.user.home, "test") as service:
                return await action(service)

        return asyncio.run(act())

    def ask(self, request):
        return self._with_service(lambda service: service.request(request))

    def order(self, *orders):
        self.ask(m.FetchSites())
        self.ask(m.Deliver("test", [m.Batch(next(self._batches), msgspec.msgpack.encode(orders))]))

    def start(self, script, inputs=(), origin=None, deliver_to="", data=None, **fields):
        number = next(self._jobs)
        job = JobDescription(**{"executable": "/bin/sh", "argv": ("-c", script), **fields})
        work = Work(job, tuple(inputs), origin and Origin(str(origin), os.defpath), str(deliver_to))
        order = m.Submit(f"job/{number}", 1, str(number), 1, work, (0, number), ("local",), data=data)
        self.order(order)
        return order.uri

    def wait(self, uri):
        def ended():
            _, self._cursor, notices = self._with_service(lambda service: service.exchange([], self._cursor, 1))
            self._ended.update({each.uri: each for each in notices if isinstance(each, m.Ended)})
            return self._ended.get(uri)

        return until(ended)

    def run(self, script, **options):
        return self.wait(self.start(script, **options))

    def upload(self, name, content):
        digest = hashlib.sha256(content).hexdigest()
        self.ask(m.Upload(os.urandom(16).hex(), digest, len(content), 0, content))
        return InputFile(name, digest, len(content))

    def outputs(self, ended):
        listed = manifest.leaves(self.ask(m.ListOutputs(ended.uri, 1)))
        return {e.name: self.ask(m.ReadFile(e.key, 0)) if e.content is None else e.content for e in listed}
