"""JSDL that others wrote, and JSDL that has been damaged."""

import random
import re

import pytest

import jdl
from jdl.jsdl import read_jsdl, write_jsdl
from tests.support.corpora import corpus
from tests.support.jsdl_samples import arguments, assign, exact, jobs, jsdl, loop, staging, sweep, tags, values

REFUSED = {
    "HPCProfileExample.xml": "prefix jsdl-hpcpa .* is not defined",
    "gorp-returns.jsdl": "HandleAsArchive is not supported",
    "invalid.jsdl": "has no JobDescription",
    "ls-malformed.jsdl": "not well-formed",
}
SEEDS = [
    jsdl(
        arguments("x", "y-1") + '<Environment name="A" filesystemName="D">a</Environment><Output>o</Output>',
        '<FileSystem name="D"><MountPoint>/d</MountPoint></FileSystem>' + exact("IndividualCPUCount", 2),
        staging("i", "https://h/i", more=tags("FilesystemName", "D")) + staging("o", target="ftp://h/o"),
        sweep(
            assign(loop(1, 3, left_out=[2]), "substring(//p:Argument[2], 3, 1)"),
            assign(values("a", "b"), "//DataStaging[FileName='i']//URI"),
            sweep(assign(loop(0, 1, 0.5, kind="Double"), "//Environment[@name='A']")),
        ),
    ),
    jsdl(
        tags("NumberOfProcesses", 8) + tags("ProcessesPerHost", 4) + tags("WorkingDirectory", "/w"),
        exact("TotalResourceCount", 2)
        + tags("IndividualPhysicalMemory", tags("Range", tags("LowerBound", 1) + tags("UpperBound", 9)))
        + tags("CandidateHosts", tags("HostName", "*.h")),
        staging("i", "d/i", "o", tags("CreationFlag", "overwrite") + tags("DeleteOnTermination", "true"))
        + '<muster:Field name="priority">1</muster:Field><muster:Attribute name="rank">1</muster:Attribute>',
        kind="spmd:SPMDApplication",
    ),
    jsdl(
        tags("WallTimeLimit", 5) + tags("MemoryLimit", 5) + tags("Input", "i"),
        exact("TotalCPUCount", 4) + exact("IndividualCPUCount", 2) + exact("TotalResourceCount", 2),
    ),
]
TEXTS = ["", "0", "-1", "0.5", "1e99", "1e-99", "9" * 25, "NaN", "INF", "..", "/", ".", "%00", "x://[", "//[", "file:"]
TEXTS += ["HOME", "ROOT", "$", "*", "[", "&#10;", "&amp;", "\ud800", "\u0663", "<a/>", "<!--", "'", '"', "mstr0prm"]


def damaged(chance):
    text = chance.choice(SEEDS)
    for _ in range(chance.randint(1, 3)):
        pattern = chance.choice([r"(?<=>)[^<>]+(?=</)"] * 3 + [r'(?<==")[^":]*(?=")', r"<([\w:]+)[^>]*>.*?</\1>", "."])
        found = list(re.finditer(pattern, text))
        if found:
            place = chance.choice(found)
            other = chance.choice([chance.choice(TEXTS), chance.choice(found)[0], place[0] * 2])
            text = text[: place.start()] + other + text[place.end() :]
    return text


def test_damaged_documents_raise_only_located_errors():
    chance, accepted = random.Random(1), 0
    for _ in range(1500):
        try:
            document = read_jsdl(damaged(chance))
        except jdl.JDLError as error:
            assert error.line > 0
            assert error.column > 0
            continue
        try:
            text, _ = write_jsdl(document)
        except jdl.JDLError:
            continue
        assert read_jsdl(text).jobs == document.jobs
        accepted += 1
    assert 300 < accepted < 1200


def test_the_corpus():
    for path in corpus("jsdl*/**/*"):
        if path.name in REFUSED:
            with pytest.raises(jdl.JDLError, match=rf":\d+:\d+: .*{REFUSED[path.name]}"):
                jdl.read_file(path)
            continue
        document = jdl.read_file(path)
        assert document.warnings or "jsdl-invalid" not in path.parts
        again = read_jsdl(write_jsdl(document)[0])
        assert again.jobs == document.jobs
        if document.jobs <= 100:
            assert [job.argv for job in jobs(again)] == [job.argv for job in jobs(document)]
