"""The developer's guide's diagrams show the code as it is."""

import re
from collections import defaultdict
from typing import get_type_hints

import jss.sites
from jss import model
from jss.pilot import messages as pilot_messages
from jss.sites.adaptor import Adaptor
from muster.messages import agent as agent_messages
from muster.messages import jss as jss_messages
from muster.states import TRANSITIONS, State
from muster_agent.model import Job
from muster_agent.workflows.group import Group
from tests.support.manual import blocks


def diagram(heading):
    return blocks("docs/dev/design.md", "mermaid", heading)[0]


def moves(heading):
    """The arrows between states. One from a box counts for each state in it."""
    arrows, boxes, around = set(), defaultdict(set), []
    for line in map(str.strip, diagram(heading).splitlines()):
        if box := re.fullmatch(r"state (\w+) \{", line):
            around.append(box[1])
        elif line == "}":
            around.pop()
        elif arrow := re.match(r"(\w+) --> (\w+)", line):
            arrows.add(arrow.groups())
            for name in around:
                boxes[name] |= set(arrow.groups()) - boxes.keys()
    return {(each, end) for start, end in arrows for each in boxes.get(start, {start})}


def test_a_jobs_states():
    assert moves("A job") == {(start, end) for start in State for end in TRANSITIONS[start]}


def test_a_pilots_states_only_advance():
    order = list(model.PilotState)
    assert moves("A pilot") == {(start, end) for place, start in enumerate(order) for end in order[place + 1 :]}


def members(heading):
    return {name: body.split() for name, body in re.findall(r"class (\w+) \{(.*?)\}", diagram(heading), re.S)}


def test_the_records():
    classes = vars(jss_messages) | vars(model) | {"Job": Job, "Group": Group}
    for name, fields in members("What they keep").items():
        kind = classes[name]
        assert set(fields) <= set(get_type_hints(kind) or kind.__init__.__code__.co_names), name


def family(kind):
    return [kind, *(each for child in kind.__subclasses__() for each in family(child))]


def test_the_adaptors():
    kinds = {kind.__name__: kind for kind in family(Adaptor) if kind.__module__.startswith(jss.sites.__name__)}
    lineage = {(kind.__base__.__name__, name) for name, kind in kinds.items() if kind is not Adaptor}
    assert set(re.findall(r"(\w+) <\|-- (\w+)", diagram("Sites"))) == lineage
    for name, listed in members("Sites").items():
        abstract = kinds[name].__abstractmethods__ & vars(kinds[name]).keys()
        assert {member.removesuffix("()") for member in listed} == {"<<abstract>>", *abstract}


def test_the_messages_of_a_jobs_journey():
    labels = " ".join(re.findall(r">>\w+: (.*)", diagram("A job's journey")))
    known = vars(agent_messages) | vars(jss_messages) | vars(pilot_messages)
    assert set(re.findall(r"\b[A-Z]\w+", labels)) <= known.keys()
