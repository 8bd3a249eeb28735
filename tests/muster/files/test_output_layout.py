"""Where the files of a group's members go, when the group is still running."""

from types import SimpleNamespace

from muster.client.output_layout import Layout
from muster.messages.outputs import JobFiles, OutputPage
from muster.messages.work import OutputFile


def member(key):
    return JobFiles(f"1.{key}", files=[OutputFile("result", "", 0, False, "")])


def test_a_member_that_ends_during_a_flat_fetch_cannot_take_the_name_of_another(tmp_path):
    first, counted, last = OutputPage([member(0)], next=1), OutputPage([member(0)]), OutputPage([member(1)])
    answers = iter([first, counted, last])
    client = SimpleNamespace(ask=lambda request, continued: next(answers))
    layout = Layout(client, SimpleNamespace(id="1", counts={}), tmp_path, flat=True, all_files=False)
    assert [part.path_of(part.files[0]) for parts in layout.pages() for part in parts] == ["result", "1/result"]
