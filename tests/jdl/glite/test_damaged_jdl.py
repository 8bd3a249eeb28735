"""Damaged JDL is read, or refused with a `JDLError`; nothing else is ever raised."""

import contextlib
import random
import re

import msgspec

import jdl
from jdl.glite.attributes import SPELLINGS
from jdl.glite.groups.nodes import NODE_ATTRIBUTES
from jdl.glite.writer import write_jdl
from jdl.groups import stated_jobs
from tests.support.corpora import SHARED
from tests.support.harness import ROOT

VALUES = [
    *("-1", "0", "2", "1e400", "0.5", "99999999999", 'real("NaN")', "true", "undefined", "error", "NULL", "word"),
    *(
        "{}",
        "[]",
        "{{}}",
        "{[]}",
        '{1, {"a"}}',
        "[a = []]",
        '{{"a", "b"}}',
        "root",
        "root.nodes",
        "root.InputSandbox[0]",
    ),
    *('""', '" "', '"\'"', r'"\0"', r'"\\"', '"$"', '"_PARAM_"', "_PARAM_", '"%s%n%j"', "%(a)s", '"a b"', '"~x/.."'),
    *('"lfn:"', '"srm://[/"', '"http://[/"', '"file:"', '"dag"', '"parametric"', 'absTime("2020-01-01")'),
]
TOKEN = re.compile(r'"[^"\n]*"|[\w.]+|\s+|.')


def samples():
    found = re.findall(r"```\n(.*?)```", (ROOT / "docs/reference/jdl.md").read_text(), re.DOTALL)
    corpus = sorted(SHARED.glob("corpus/jdl/**/*"))
    return found * 5 + [path.read_text() for path in corpus if path.is_file()]


def damaged(text, chance):
    tokens = TOKEN.findall(text)
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(len(tokens))
        ends = [at + 1 for at, token in enumerate(tokens) if token == ";"] or [0]
        match chance.randrange(6):
            case 0:
                tokens[place] = chance.choice(["", *tokens])
            case 1 | 2:
                tokens[chance.choice([at for at, t in enumerate(tokens) if t[:1] in '"0123456789'] or [0])] = (
                    chance.choice(VALUES)
                )
            case _:
                name = chance.choice([*SPELLINGS, *NODE_ATTRIBUTES, "Parameters.a", "ParameterStep.a"])
                tokens.insert(chance.choice(ends), f"{name} = {chance.choice(VALUES)};")
    return "".join(tokens)


def survives(text, folder):
    """Whether it was read. If so, its jobs must be fit to send, and to write again."""
    try:
        document = jdl.read(text, setting=jdl.Setting(folder))
    except jdl.JDLError:
        return False
    for reading in [document.body] if document.type == "job" else stated_jobs(document.body):
        job = msgspec.json.decode(msgspec.json.encode(reading.description), type=jdl.JobDescription)
        assert all(jdl.parse_expression(expression) for expression in job.attributes.values())
        assert all(isinstance(jdl.file_name(entry), str) for entry in job.input_sandbox)
    with contextlib.suppress(jdl.JDLError):
        write_jdl(document)
    return True


def test_damaged_descriptions(tmp_path):
    chance, texts = random.Random(1), samples()
    outcomes = {survives(damaged(chance.choice(texts), chance), tmp_path) for _ in range(1000)}
    assert outcomes == {True, False}


def outcome(text, setting):
    try:
        document = jdl.read(text, setting=setting)
    except jdl.JDLError as error:
        return str(error)
    readings = [document.body] if document.type == "job" else stated_jobs(document.body)
    return document, [reading.offsets for reading in readings]


def test_a_description_reads_the_same_after_others_like_it(tmp_path):
    chance, texts = random.Random(2), samples()
    for text in chance.choices(texts, k=40):
        shared = jdl.Setting(tmp_path)
        for each in (text, damaged(text, chance), damaged(text, chance), text):
            assert outcome(each, shared) == outcome(each, jdl.Setting(tmp_path))
