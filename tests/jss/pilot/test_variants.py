import json
import random

from jss.pilot import framing
from jss.pilot import messages as m
from jss.pilot.connection.variants import Variants
from muster.files.landing import Replaceable


class Wire:
    def __init__(self):
        self.jss, self.pilot, self.size = Variants(), Variants(), 0

    def carry(self, order):
        frame = framing.frame([self.jss.pack(order)])
        self.size = len(frame)
        ((name, fields),) = json.loads(frame[8:])
        return self.pilot.unpack(framing.build(m.FROM_JSS[name], fields))


def files(names):
    return [m.Input(str(name), "0" * 64, 1, False) for name in names]


def test_members_cross_without_their_manifest_and_share_it():
    wire, inputs = Wire(), files(range(1000))
    variables = {f"V{number}": "x" * 50 for number in range(100)}

    def member(number, own):
        environment = {"MUSTER_JOB_ID": f"7.{number}", **variables}
        return m.Run(number, 1, ["x", str(number)], environment=environment, inputs=own, group="7")

    first = wire.carry(member(0, inputs))
    assert wire.size > 100_000
    wire.carry(m.Run(1, 1, ["another"], inputs=files("abcdefg")))
    assert wire.carry(member(2, inputs)).inputs is first.inputs
    assert wire.size < 200
    own = [*inputs[:-1], *files(["mine"])]
    assert wire.carry(member(3, own)) == member(3, own)
    assert wire.size < 400
    assert first == member(0, inputs)


def test_any_series_of_orders_arrives_as_it_was_sent():
    chance, wire = random.Random(1), Wire()
    for attempt in range(2000):
        names = chance.sample("ABCDEF", 6) if chance.random() < 0.3 else "ABCDEF"[: chance.choice([0, 6, 6])]
        order = m.Run(
            attempt,
            chance.choice([1, 2]),
            chance.choices("ab", k=chance.choice([1, 6])),
            environment={"MUSTER_JOB_ID": str(attempt), **{name: chance.choice("xxxy") for name in names}},
            inputs=files(chance.choices("aaab", k=chance.choice([0, 1, 6, 6, 7]))),
            replaceable=chance.choice([None, Replaceable(1.0), Replaceable(2.0, [[3.0, 4.0]])]),
            stdout=chance.choice([None, "out"]),
            group=str(chance.randrange(chance.choice([2, 20]))),
        )
        arrived = wire.carry(order)
        assert arrived == order
        assert list(arrived.environment) == list(order.environment)
