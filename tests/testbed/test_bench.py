"""The benchmarks at a tiny scale. Nothing here depends on how fast anything is."""

import os
import sys
from importlib import import_module
from xml.etree import ElementTree

import psutil
import pytest
from click.testing import CliRunner

from muster import MusterError
from muster_testbed.bench import command, outputs
from muster_testbed.bench.harness import chart, report
from muster_testbed.bench.harness.calls import Calls
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import Interleaved, Unavailable
from muster_testbed.bench.peers import dask, first_release, hyperqueue, parsl, taskvine
from muster_testbed.cluster import missing
from tests.support.harness import require, require_mpi


@pytest.fixture
def bench(new_user, tmp_path):
    """Runs one benchmark, and gives its figures by name. It must leave nothing behind."""

    def run(name, *options):
        (parent := tmp_path / "in").mkdir(mode=0o700)  # Closed to HTCondor's account, whose pool is slow to start.
        words = ["testbed", "bench", name, "--scale", "0.002", "--rounds", "1", "--in", parent, *options]
        figures = {figure["what"]: figure for figure in new_user().json(*words)["benchmarks"][name]}
        for what, figure in figures.items():
            if " / " in what:
                ours, theirs = what.split(" / ")
                assert figure["value"] == pytest.approx(figures[ours]["value"] / figures[theirs]["value"])
        others = [each.info for each in psutil.process_iter(["cmdline", "cwd"]) if each.pid != os.getpid()]
        assert not [each for each in others if str(parent) in str(each)]
        assert not list(parent.iterdir())
        return figures

    return run


def compared(figures, peer, ours="Muster"):
    """A peer has a figure and a ratio, or else a reason."""
    return ("absent" in figures[peer]) != (f"{ours} / {peer}" in figures)


@pytest.mark.testbed_check
def test_jobs(bench):
    figures = bench("jobs")
    ways = "muster submit --array", "A JDL sweep", "Separate descriptions"
    assert [figures[f"{way} / xargs -P2"]["at_least"] for way in ways] == [0.65, 0.65, 0.45]
    assert compared(figures, "HyperQueue", ways[2]) and compared(figures, "HTCondor", ways[2])
    if rates := {figures[peer]["value"]: peer for peer in ("HyperQueue", "TaskVine") if "value" in figures[peer]}:
        assert figures[f"A JDL sweep / {rates[max(rates)]}"]["at_least"] == 2.5


@pytest.mark.testbed_check
def test_outputs(bench):
    assert bench("outputs")["Muster / xargs -P2 sh -c"]["at_least"] == 0.5


@pytest.mark.parametrize("files", [{}, {"out-1.txt": ""}, {"out-1.txt": "1\n", "out-2.txt": "2\n"}])
def test_an_output_that_is_missing_wrong_or_extra_breaks_the_benchmark(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(MusterError, match="the output out-"):
        outputs.check(tmp_path, 1)


@pytest.mark.testbed_check
def test_folder(bench):
    values = {what: figure["value"] for what, figure in bench("folder").items()}
    assert 0 < values["all the databases afterwards"] < values["the whole home"]
    assert "With the folder / Without it" in values


@pytest.mark.testbed_check
def test_scaling(bench):
    assert {"time for each of 200 / time for each of 20", "peak memory of 200"} <= bench("scaling").keys()


@pytest.mark.testbed_check
def test_fleet(bench):
    figures = bench("fleet")
    assert figures["Muster"]["value"] > 0 and compared(figures, first_release.NAME)


def test_latency(bench):
    figures = bench("latency")
    assert figures["Muster"]["value"] > 0 and compared(figures, "HyperQueue") and compared(figures, "TaskVine")


@pytest.mark.testbed_check
def test_chain(bench):
    figures = bench("chain")
    assert figures["Muster"]["value"] > 0 and figures["Muster, passing a small file"]["value"] > 0
    assert all(compared(figures, peer) for peer in ("Parsl", "HyperQueue", "TaskVine"))


@pytest.mark.testbed_check
def test_functions(bench):
    figures = bench("functions")
    assert all(figures[f"{way}, Muster"]["value"] > 0 for way in ("map", "submit", "one call"))
    assert compared(figures, "one call, Dask", "one call, Muster")
    if any("value" in figures[f"map, {peer}"] for peer in ("Dask", "Parsl", "TaskVine")):
        assert [figure["at_least"] for figure in figures.values() if figure.get("at_least")] == [5, 1.5]


@pytest.mark.parametrize("way", [list, lambda numbers: [], lambda numbers: [n + 1 for n in reversed(numbers)]])
def test_a_value_that_is_wrong_missing_or_out_of_order_breaks_the_benchmark(way):
    with pytest.raises(RuntimeError, match="wrong values"):
        Calls(map=way).calls_per_second("map", 3)


@pytest.mark.testbed_check
def test_mpi(bench):
    require_mpi()
    figures = bench("mpi")
    assert [figure["at_most"] for what, figure in figures.items() if what.endswith("/ mpiexec")] == [2, 2]


@pytest.mark.testbed_check
def test_commands_and_the_chart(bench, tmp_path):
    figures = bench("commands", "--chart", tmp_path / "chart.svg")
    ratios = {what for what, figure in figures.items() if figure["verdict"]}
    assert len(ratios) == 2 and ratios <= set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())


@pytest.mark.testbed_check
def test_history(bench):
    figures = bench("history")
    assert [figures[f"{kind} jobs stored"]["value"] for kind in ("ended", "waiting")] == [2000, 200]
    assert sum(" / " in what for what in figures) == 3


@pytest.mark.testbed_check
def test_memory(bench):
    values = {what: figure["value"] for what, figure in bench("memory").items()}
    assert 0 < values["idle daemons and supervisor, PSS"] <= values["idle daemons and supervisor, summed RSS"]
    assert values["a pilot, RSS"] > 0 and values["a keeper, RSS"] > 0
    assert {"growth over 200 jobs, pilot", "further growth over 2 MB in and out, daemons"} <= values.keys()


@pytest.mark.testbed_check
def test_sleepers(bench):
    figures = bench("sleepers", "--scale", "0.03")
    assert figures["CPU for 4 jobs"]["value"] > 0 and figures["PSS for each of 4 jobs with a memory limit"]["value"] > 0


@pytest.mark.testbed_check
def test_pilots(bench):
    values = {what: figure["value"] for what, figure in bench("pilots", "--scale", "0.01").items()}
    assert values["pilots connected"] == 10 and values["pilots hung up on, or taken for dead"] == 0
    assert values["ceiling: slots kept full of one-minute jobs"] == 60 * values["job rate with all connected"]


def test_each_name_has_its_benchmark():
    assert all(callable(import_module(f"muster_testbed.bench.{name}").measure) for name in command.TITLES)


@pytest.mark.testbed_check
@pytest.mark.parametrize("name", command.EXTRAS)
def test_a_further_benchmark(bench, name):
    if name == "interactive":
        require_mpi()
    if name == "allocation":
        require(not missing(), missing())
    figures = bench(name)
    assert len(figures) >= 3 and all(figure["value"] > 0 for figure in figures.values())


@pytest.mark.parametrize(
    "words", [["--scale", "nan"], ["--scale", "inf"], ["--chart", "/no/such/chart.svg"], ["--chart", "/dev/full"]]
)
def test_a_bad_option_is_named(words, monkeypatch):
    monkeypatch.setattr("muster_testbed.bench.chain.measure", lambda setting: [])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    result = CliRunner().invoke(command.bench, ["chain", *words])
    assert isinstance(result.exception, SystemExit) and words[0] in result.stderr.splitlines()[-1]


def test_a_benchmark_that_breaks_down_does_not_cost_the_others(monkeypatch):
    def broken(setting):
        yield Figure("before", 1, "s")
        raise MusterError("a job failed")

    monkeypatch.setattr("muster_testbed.bench.jobs.measure", broken)
    monkeypatch.setattr("muster_testbed.bench.chain.measure", lambda setting: [Figure("after", setting.jobs, "jobs")])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    result = CliRunner().invoke(command.bench, ["jobs", "chain", "--scale", "0.1"])
    assert result.exit_code == 1
    assert all(words in result.stdout for words in ("before", "it broke down: a job failed", "after", "1,000 jobs"))


@pytest.mark.parametrize("peer", [dask, hyperqueue, parsl, taskvine])
def test_a_peer_that_is_not_installed_says_what_to_do(peer, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, peer.NAME.lower(), None)
    with pytest.raises(Unavailable, match="make bench"):
        peer.started(Setting(taskvine=tmp_path))


def test_the_first_release_is_absent_outside_a_clone(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_DIR", str(tmp_path))
    with pytest.raises(Unavailable, match="whole history"), first_release.started(Setting()):
        pass


def test_systems_take_turns_and_an_absent_one_has_no_ratio():
    order = []

    def turn(name, *samples):
        def take():
            order.append(name)
            if not samples:
                raise Unavailable("it is away")
            return list(samples)

        return take

    interleaved = Interleaved(
        3, {"a": turn("a", 1, 6, 8), "b": turn("b", 2), "c": turn("c"), "d": turn("d", 1)}, once=["d"]
    )
    assert "".join(order) == "abc" + "abd" + "ab"
    assert list(interleaved.figures("s"))[1:3] == [Figure("b", 2, "s"), Absent("c", "it is away")]
    assert [*interleaved.ratio("a", "b", at_most=2), *interleaved.ratio("a", "c")] == [Figure("a / b", 3, "times", 2)]


def test_the_table_gives_verdicts_only_against_targets():
    figures = [Figure("a", 3, "times", 2), Figure("b", 3, "times", at_least=3), Figure("c", 1234.5, "ms")]
    assert [" ".join(report.row(figure).split()) for figure in figures] == [
        "a 3 times at most 2 MISSED",
        "b 3 times at least 3 met",
        "c 1,234 ms",
    ]
    assert report.summary({"x": [*figures, Absent("d", "")]}) == "Targets: 1 met, 1 missed; 1 not measured"


def test_a_bar_is_as_long_as_its_figure_is_far_from_the_target():
    figures = [
        Figure("twice as good <&>", 4, "", at_least=2),
        Figure("four times too slow", 4, "", at_most=1),
        Figure("shrank", -1, "MB", at_most=10),
        Figure("no ratio", 0, "", at_most=0),
        Figure("no target", 1, ""),
        Absent("a peer", "it is away"),
    ]
    picture = ElementTree.fromstring(chart.svg({"x": figures}, "today"))
    _, good, slow, shrank = picture.iterfind("{*}rect")
    assert [bar.get("class") for bar in (good, slow, shrank)] == ["met", "MISSED", "met"]
    assert float(slow.get("width")) == 2 * float(good.get("width")) == float(good.get("x")) - float(slow.get("x"))
