"""The inputs that a sweep's members have in common are described once, and small ones are sent together."""

import pytest

from jss.staging.sandboxes import Sandboxes
from muster.errors import InvalidJob, Refused
from muster.files import manifest
from muster.messages import jss
from muster.submission.prepare import Preparation
from muster.submission.upload import send_files
from tests.support.members import member_work

SWEEP = 'JobType = "Parametric"; Parameters = 3; Executable = "/bin/cat";'


@pytest.fixture
def folder(tmp_path):
    for name in (*(f"data/{number}" for number in range(20)), "in0", "in1", "in2", "2/data", "1/data", "0/data"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


def test_a_common_folder_is_in_the_template_and_each_member_has_it_and_its_own_file(folder):
    (run,) = Preparation(folder).work(SWEEP + 'StdInput = "in_PARAM_"; InputSandbox = {"in_PARAM_", "data"};').runs
    assert [[file.name for file in files] for files in run.template.member_inputs] == [["in0"], ["in1"], ["in2"]]
    member = member_work(run, 2, "2")
    alone = Preparation(folder).work('Executable = "/bin/cat"; StdInput = "in2"; InputSandbox = {"in2", "data"};')
    assert set(member.inputs) == set(alone.inputs)
    assert (member.description.stdin, member.description.input_sandbox) == ("in2", ("in2", "data"))


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [
        ('InputSandbox = {"in_PARAM_", "data"};', '"in2" does not exist'),
        ('InputSandbox = {"_PARAM_/*", "data"};', 'would both arrive as "data'),
        ('StdInput = "in_PARAM_"; InputSandbox = {"in0", "data/_PARAM_", "data"};', "not in InputSandbox"),
    ],
)
def test_a_fault_in_a_later_member_is_still_refused(folder, attributes, complaint):
    (folder / "in2").unlink()
    (folder / "0/data").rename(folder / "0/other")
    with pytest.raises(InvalidJob, match=complaint):
        Preparation(folder).work(SWEEP + attributes)


def test_small_inputs_are_sent_in_batches_and_one_that_changes_is_refused(folder, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(manifest, "MOST_IN_BATCH", 12)
    store, calls, preparation = Sandboxes(tmp_path_factory.mktemp("jss")), [], Preparation(folder)
    preparation.work('Executable = "/bin/true"; InputSandbox = {"data"};')

    def call(request, continued=False):
        calls.append(type(request))
        return store.missing(request.digests) if calls[-1] is jss.MissingInputs else store.receive_inputs(request.files)

    for text, error in (("DATA/0", Refused), ("longer than it was", InvalidJob)):
        (folder / "data/0").write_text(text)
        with pytest.raises(error, match="changed while it was being sent"):
            send_files(preparation.sources, call)
    (folder / "data/0").write_text("data/0")
    calls.clear()
    send_files(preparation.sources, call)
    assert calls == [jss.MissingInputs, jss.UploadMany, jss.UploadMany]
    assert all(store.read_input(key, 0) == path.read_bytes() for key, (path, _) in preparation.sources.items())
