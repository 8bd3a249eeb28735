"""All that Muster does with a plain attribute follows from its one entry in `JobDescription`."""

from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

import jdl
from jdl.description import ATTRS, DEFAULTS, Modify
from jdl.glite.attributes import SPELLINGS
from jdl.glite.writer import write_jdl
from jdl.jsdl import write_jsdl
from muster.errors import InvalidJob
from muster.policy.direct import objections
from muster.submission.settings import AT_ANY_TIME, amended, as_text, read_settings

MANUAL = Path(__file__).parents[2] / "docs/reference/jdl.md"
SAMPLES = [
    "true",
    "false",
    "7",
    "1900000000",
    '"never"',
    '"term"',
    '"/bin/a"',
    '"a"',
    '"A=b"',
    '{{"a", "b"}}',
    '[a = "1"]',
]
"""Every attribute takes one of these. Add one if a new attribute takes none."""

each_attribute = pytest.mark.parametrize(
    ("field", "attr"), [pytest.param(field, attr, id=attr.name) for field, attr in ATTRS.items() if attr.name]
)


def read(statement=""):
    # With a parallel job, no attribute changes another field to suit itself.
    return jdl.read(f'Executable = "/bin/x"; JobType = "mpi"; CPUNumber = 14; {statement}')


def sample(field, attr):
    """A value that changes the field, and the document that states it."""
    for value in SAMPLES:
        with suppress(jdl.JDLError):
            document = read(f"{attr.name} = {value}")
            if getattr(document.body.description, field) != getattr(read().body.description, field):
                return value, document
    pytest.fail(f"{attr.name} takes none of the samples")


def fields(document):
    return replace(document.body.description, attributes={})


@each_attribute
def test_every_spelling_fills_the_field(field, attr):
    value, document = sample(field, attr)
    for spelling in (attr.name.upper(), *attr.aliases, *attr.crossgrid):
        job = jdl.read_job(f'Executable = "/bin/x"; {spelling} = {value}').description
        assert getattr(job, field) == getattr(fields(document), field)


@each_attribute
def test_it_is_written_back_as_jdl(field, attr):
    _, document = sample(field, attr)
    text, _ = write_jdl(document)
    assert f"\n  {attr.name} = " in text
    assert fields(jdl.read(text)) == fields(document)


@each_attribute
def test_it_survives_jsdl(field, attr):
    _, document = sample(field, attr)
    back = fields(jdl.read(write_jsdl(document)[0]))
    if field == "setup":  # JSDL runs it in a shell, before the program.
        assert document.body.description.setup in back.argv[1]
    elif field == "ships_executable":  # JSDL lists every input, and a program of the site's is none.
        assert back == fields(read())
    else:
        assert getattr(back, field) == getattr(fields(document), field)


@each_attribute
def test_modify_changes_it_only_if_its_entry_allows(field, attr):
    value, document = sample(field, attr)
    assert (attr.name in AT_ANY_TIME) == (attr.modify is Modify.ANY_TIME)
    if attr.modify is Modify.NEVER:
        with pytest.raises(InvalidJob, match=f"{attr.name} cannot be changed"):
            read_settings({attr.name: value})
        return
    changed = amended(read().body.description, read_settings({attr.name: value}))
    assert replace(changed, attributes={}) == fields(document)
    assert getattr(amended(changed, read_settings({attr.name: "NULL"})), field) == getattr(DEFAULTS, field)


@each_attribute
def test_a_direct_job_has_it_only_if_its_entry_allows(field, attr):
    _, document = sample(field, attr)
    refusal = f"a directly submitted job cannot have {attr.refused_as or attr.name}: {attr.reason}"
    found = dict(objections(document.body.description))
    assert not found if attr.direct else found[field] == refusal


def test_a_field_with_no_entry_is_refused_in_a_direct_job():
    refused = dict(objections(replace(DEFAULTS, gives_up=True)))
    assert refused == {"gives_up": "a directly submitted job cannot have gives up: use `muster submit`"}


def test_no_two_attributes_share_a_spelling():
    assert len({spelling.lower() for spelling in SPELLINGS}) == len(SPELLINGS)


def test_the_manual_has_every_attribute():
    manual = MANUAL.read_text()
    assert [attr.name for attr in ATTRS.values() if attr.name and f"`{attr.name}`" not in manual] == []


@pytest.mark.parametrize("change", [{"WallTime": "20"}, {"WarningTime": "200"}])
def test_modify_keeps_a_warning_within_the_wall_time(change):
    job = read("WallTime = 100; WarningTime = 50").body.description
    with pytest.raises(InvalidJob, match="WarningTime counts back"):
        amended(job, read_settings(change))
    assert amended(job, read_settings({"WallTime": "60"})).warning_time == 50


@pytest.mark.parametrize("name", ["TERM", "SIGTERM", "sigterm"])
def test_a_signal_is_named_with_or_without_its_prefix(name):
    assert read(f'WarningSignal = "{name}"').body.description.warning_signal == "term"


def test_the_command_line_reads_durations_by_their_type():
    names = "WallTime", "lifetime", "WarningTime", "RankPatience", "HoldRetryInterval", "SubmissionTimeout"
    assert [as_text(name, "2m") for name in (*names, "MinBandwidth", "Priority")] == ["120"] * 6 + ["2m"] * 2
