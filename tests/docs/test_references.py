"""The tables of the references agree with the code."""

import inspect
import re

import pytest
from prometheus_client import generate_latest

import muster
from jss import JSS
from muster.events import Kind
from muster.states import Code, State
from muster_portal import errors, metrics
from muster_portal.app import create_app
from muster_portal.portal import Portal
from tests.support.manual import prose, rows, spans

INTERNAL = {"ask", "preparation", "submit_prepared"}


def first_column(page, heading):
    return [span for row in rows(page, heading) for span in spans(row[0])]


def test_states_and_reason_codes():
    assert set(first_column("docs/user/jobs.md", "States")) == {*State, "reason_code", *Code}


def test_events():
    assert {span for row in rows("docs/dev/design.md", "L&B events") for span in spans(row[1])} == set(Kind)


def test_the_fields_of_a_status():
    assert set(muster.JobStatus.__struct_fields__) <= set(spans(prose("docs/reference/commands.md", "Following them")))


def test_the_python_page_has_every_public_name():
    page = " ".join(spans(prose("docs/reference/python.md")))
    methods = {name for name in vars(muster.Client) if not name.startswith("_")} - INTERNAL
    assert [name for name in (*muster.__all__, *methods) if not re.search(rf"\b{name}\b", page)] == []
    assert f"Command({', '.join(inspect.signature(muster.Command).parameters)})" in page


@pytest.mark.parametrize(("kind", "heading"), [(muster.Client, "`muster.Client`"), (JSS, "The JSS's client API")])
def test_its_calls_exist_with_their_keywords(kind, heading):
    calls = [re.fullmatch(r"(\w+)\((.*)\)", span) for span in first_column("docs/reference/python.md", heading)]
    assert any(calls)
    for name, arguments in (call.groups() for call in calls if call):
        signature = inspect.signature(kind if name == kind.__name__ else getattr(kind, name))
        signature.bind_partial(**dict.fromkeys(re.findall(r"(\w+)=", arguments)))


def test_rest_operations(tmp_path):
    paths = create_app(Portal(tmp_path, "http://127.0.0.1")).openapi()["paths"]
    served = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    listed = {("GET", "/metrics")}
    for group in (group for row in rows("docs/reference/rest.md", "Operations") for group in row[0].split(";")):
        words = " ".join(spans(group)).split()
        named = [f"/api/v1{word.partition('?')[0]}" for word in words if word.startswith("/")]
        listed |= {(method, path) for method in words if method.isupper() for path in named}
    assert listed == served


def test_rest_errors_and_metrics():
    statuses = {int(code) for row in rows("docs/reference/rest.md", "Errors") for code in re.findall(r"\d+", row[0])}
    assert statuses >= set(errors._STATUSES.values())
    registry = metrics.AgentMetrics().registry
    metrics.RequestMetrics(None, registry)
    served = re.findall(r"# TYPE (\S+)", generate_latest(registry).decode())
    assert set(first_column("docs/reference/rest.md", "Metrics")) == set(served)
