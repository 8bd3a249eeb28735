"""The attributes for interactive work, limits, start times and notifications, in each language."""

import time

import pytest

import jdl
from jdl import JDLError
from jdl.glite.writer import write_jdl
from jdl.jsdl.writer import write_jsdl
from jss.api.job_submit import read_job
from muster import InvalidJob
from muster.policy.direct import objections

NOON = 1_936_785_600  # 2031-05-17T12:00Z
EVERYTHING = f"""
    Interactive = true; Rank = other.FreeCPUs; Preemption = never; GPUs = 2; StartTime = {NOON}; MaxOutputSize = 3;
    Notify = {{"ada@example.org", "https://example.org/s3cret", "echo $MUSTER_STATE"}};
"""


def job(attributes):
    return jdl.read_job(f'Executable = "x";\n{attributes}')


def condor(commands):
    return jdl.read(f"executable = /bin/x\n{commands}\nqueue")


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("JobType = Interactive; Rank = 1", {"interactive": True, "rank_patience": 0}),
        ('JobType = {"mpich", "interactive"}', {"interactive": True, "mpi": True}),
        ('JobType = Normal; Interactive = "yes"; RankPatience = 5', {"interactive": True, "rank_patience": 5}),
        ('Preemption = "Requeue"; GPUNumber = "2"', {"preemption": "requeue", "gpus": 2}),
        (f'StartTime = "{NOON}"', {"start_time": NOON}),
        ('StartTime = "2031-05-17T14:00+02:00"', {"start_time": NOON}),
        ('StartTime = absTime("2031-05-17T12:00Z")', {"start_time": NOON}),
        ('StartTime = ""; Notify = ""', {"start_time": None, "notify": ()}),
        ("MaxOutputSize = 0.5", {"output_limit": 1 << 19}),
        ("MaxOutputSandboxSize = 5.0E7", {"output_limit": 50_000_000}),
        ('MaxOutputSandboxSize = "-1"; MaxOutputSize = 1', {"output_limit": 1 << 20}),
        ('Notify = "a@x.org, b@x.org"', {"notify": ("mailto:a@x.org", "mailto:b@x.org")}),
        ('Notify = {"a@x.org", "mailto:a@x.org", "mail a@x.org"}', {"notify": ("mailto:a@x.org", "mail a@x.org")}),
    ],
)
def test_jdl(text, fields):
    reading = job(text)
    assert {name: getattr(reading.description, name) for name in fields} == fields
    assert not reading.warnings


def test_a_start_can_be_counted_from_now():
    before = int(time.time())
    jobs = [job("StartTime = time() + 60"), condor("deferral_time = (CurrentTime + 60)").body]
    assert all(before + 60 <= each.description.start_time <= time.time() + 60 for each in jobs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobType = interactive; Interactive = false", "disagrees with JobType"),
        ("Preemption = suspnd", 'did you mean "suspend"'),
        ("StartTime = 60", "time() + 3600"),
        ("StartTime = 2031-05-17", "must be a time"),
        ('StartTime = "tomorrow"', "must be a time"),
        ("StartTime = {1}", "must be a time"),
        ('MaxOutputSize = "1e999"', "larger than any disk"),
        ('Notify = "ftp://x.org/"', "http or https"),
        ('Notify = "https:/x.org"', "no valid host"),
        ('Notify = "http://x..org/"', "no valid host"),
        ('Notify = "http://x.org:port/"', "malformed"),
        ('Notify = "http://x.org/a b"', "no spaces"),
        ('Notify = "ada@"', "not one address"),
        ('Notify = "mailto:-oQ@x.org"', "not one address"),
        ('Notify = "mailto:a@x.org\\nBcc: b@x.org"', "not one address"),
        ('Notify = "echo it\'s over"', "never closed"),
        ("Notify = true", "where to report"),
        ('Notify = split("a b c d e f g h i j k")', "10 targets"),
    ],
)
def test_errors(text, message):
    with pytest.raises(JDLError) as error:
        job(text)
    assert message in error.value.message and error.value.line == 2


def test_brokers_are_not_shown_the_targets():
    assert "s3cret" not in str(job(EVERYTHING).description.attributes)


def test_what_diracs_server_writes_is_known():
    warnings = job('JobID = 7; OwnerName = "ada"; JobRequirements = [CPUTime = 5]; MaxRAM = 4').warnings
    assert len(warnings) == 4 and all("is not honoured" in each for each in warnings)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("request_GPUs = 2\nmax_transfer_output_mb = 3", {"gpus": 2, "output_limit": 3 << 20}),
        (f"deferral_time = {NOON}\nmax_transfer_output_mb = -1", {"start_time": NOON, "output_limit": None}),
        ("notification = Complete\nnotify_user = a@x.org, b", {"notify": ("mailto:a@x.org", "mailto:b")}),
        ("notification = Error\nnotify_user = a@x.org", {"notify": ("mailto:a@x.org?on=failure",)}),
        ("notification = Never\nnotify_user = a@x.org", {"notify": ()}),
    ],
)
def test_htcondor(text, fields):
    document = condor(text)
    for each in (document, jdl.read(write_jdl(document)[0])):
        assert {name: getattr(each.body.description, name) for name in fields} == fields
    assert not document.warnings


@pytest.mark.parametrize("write", [write_jdl, write_jsdl])
def test_both_writers_carry_them(write):
    document = jdl.read(f'Executable = "/bin/x"; {EVERYTHING}')
    back = jdl.read(write(document)[0]).body.description
    for name in ("interactive", "rank_patience", "preemption", "gpus", "start_time", "output_limit", "notify"):
        assert getattr(back, name) == getattr(document.body.description, name)


def test_jsdl_checks_its_targets_too():
    text, _ = write_jsdl(jdl.read('Executable = "/bin/x"; Notify = "a@x.org"'))
    with pytest.raises(JDLError, match="not one address"):
        jdl.read(text.replace("a@x.org", "a@"))


def test_a_broker_refuses_by_name_what_needs_an_agent():
    refused = dict(objections(job(EVERYTHING).description))
    names = {"notify": "Notify", "start_time": "StartTime", "interactive": "Interactive"}
    assert refused.keys() == names.keys() and all(f"have {names[field]}:" in refused[field] for field in names)


@pytest.mark.parametrize(
    ("name", "value"),
    [("Notify", "tell"), ("StartTime", NOON), ("ContainerImage", '"a.sif"'), ("PythonRequirements", '"r.txt"')],
)
def test_the_jss_refuses_by_name_what_needs_an_agent(name, value, tmp_path):
    with pytest.raises(InvalidJob, match=f"cannot honour {name}"):
        read_job(f'Executable = "x"; {name} = {value}', tmp_path, "uri")


def test_a_warning_needs_a_longer_wall_time():
    with pytest.raises(JDLError, match="WarningTime counts back from the end of WallTime"):
        jdl.read_job('Executable = "a"; WallTime = 60; WarningTime = 60;')
    (warning,) = jdl.read_job('Executable = "a"; WarningTime = 60;').warnings
    assert warning.endswith("WarningTime has no effect: there is no WallTime")
