"""The pages, in a real Chromium, against a real portal and agent."""

import re
import shutil
from pathlib import Path
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.harness import require, require_mpi
from tests.support.portal import running_portal

pytestmark = pytest.mark.xdist_group("pages")

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=alert(1)>"
INPUT, RESULT = f"{MARKUP}.in", f"{MARKUP}.out"

PROGRAM = f"""
import os, pathlib, time
from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.reduce(sum(map(int, pathlib.Path({INPUT!r}).read_text().split()[world.rank :: world.size])))
if world.rank == 0:
    print({MARKUP!r}, world.size, "ranks", flush=True)
    while not os.path.exists(os.environ["GATE"]):
        time.sleep(0.02)
    print("finished")
    pathlib.Path({RESULT!r}).write_text(str(total))
"""

DESCRIPTION = """JobName = "{MARKUP}";
JobType = "MPI";
CPUNumber = = 2;
Executable = "python";
Arguments = "add.py";
Environment = "GATE={gate}";
InputSandbox = {{"add.py", "{INPUT}"}};
OutputSandbox = {{"{RESULT}"}};
"""


@pytest.fixture(scope="module")
def browser():
    chromium = require(shutil.which("chromium"), "chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def portal(browser, tmp_path_factory):
    sites = {"east": {"cpus": 1}, "west": {"cpus": 1}}
    with running_portal(tmp_path_factory.mktemp("pages"), ["user"], sites=sites) as portal:
        yield portal


@pytest.fixture
def user(portal):
    return portal.users["user"]


@pytest.fixture
def faults():
    """Console errors (a breach of the Content-Security-Policy is one), uncaught exceptions and alerts."""
    seen = []
    yield seen
    assert not seen


@pytest.fixture
def page(browser, portal, user, faults):
    """Logged in, at the list of jobs."""
    with browser.new_context(base_url=portal.url) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.goto("/")
        page.get_by_label("User name").fill(user.name)
        page.get_by_label("Password").fill(user.password)
        press(page, "Log in")
        expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
        yield page


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def assert_sound(page):
    """No markup has come alive, and a phone need not scroll sideways."""
    assert page.locator("main img").count() == 0
    desktop = page.viewport_size
    page.set_viewport_size({"width": 375, "height": 667})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.set_viewport_size(desktop)


def test_a_scientist_runs_an_mpi_job_and_cancels_another(page, user):
    require_mpi()
    page.get_by_role("link", name="Submit a job").click()
    editor = page.get_by_label("Job description")
    text = DESCRIPTION.format(MARKUP=MARKUP, INPUT=INPUT, RESULT=RESULT, gate=user.folder / "gate")
    expect(editor).to_have_value(re.compile("hello"))
    editor.fill(text)
    expect(page.locator(".mark")).to_contain_text('unexpected "="')
    press(page, "Line 3")
    page.keyboard.press("Delete")
    expect(page.locator("#verdict")).to_contain_text('"add.py" is not among the files')
    expect(editor).to_have_value(text.replace("= = 2", "=  2"))
    expect(page.locator("#matches")).to_contain_text("east + west")

    files = {"add.py": PROGRAM, INPUT: "1 2 3 4 5"}
    page.get_by_label("Choose files").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": content.encode()} for name, content in files.items()]
    )
    expect(page.locator("#files")).to_contain_text(INPUT)
    expect(page.locator("#verdict")).to_have_text("✓ Valid: one job.")
    assert_sound(page)
    press(page, "Submit")

    output = page.get_by_role("log", name="Output", exact=True)
    expect(output).to_have_text(f"{MARKUP} 2 ranks")
    expect(page.locator("#state")).to_contain_text("running")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator(".site h3")).to_have_text(["east 1 CPU", "west 1 CPU"])
    expect(page.locator(".ranks li")).to_have_text(["0", "1"])
    user.open_gate()
    expect(output).to_have_text(f"{MARKUP} 2 ranks finished")
    with page.expect_download() as download:
        page.get_by_role("link", name=RESULT).click()
    assert Path(download.value.path()).read_text() == "15"
    expect(page.locator("#events")).to_contain_text("Done")
    assert_sound(page)

    page.get_by_role("link", name="Submit", exact=True).click()
    expect(editor).to_have_value(re.compile("add.py"))
    editor.fill('JobName = "spare"; Executable = "/bin/true"; Requirements = other.Name == "north";')
    expect(page.locator("#matches")).to_contain_text("No site fits")
    press(page, "Submit")
    expect(page.locator("#why")).to_contain_text('other.Name == "north"')
    assert_sound(page)
    spare = page.url.rpartition("/")[2]

    page.goto("/")
    page.get_by_label(f"Select job {spare}", exact=True).check()
    press(page, "Cancel")
    press(page, f"Cancel job {spare}")
    expect(page.locator("#results")).to_contain_text(f"✓ Job {spare}")
    expect(page.get_by_role("row", name="spare").locator(".state")).to_contain_text("cancelled")
    expect(page.get_by_role("link", name=MARKUP)).to_be_visible()
    assert user.client.status(spare).state == "cancelled"
    assert_sound(page)


def test_the_examples_run_and_a_dag_is_drawn(page, user):
    require_mpi()
    page.goto("/submit")
    *others, _ = page.locator("#examples button").evaluate_all("buttons => buttons.map(button => button.value)")
    jobs = [user.client.submit(text) for text in others]
    press(page, "DAG")
    press(page, "Submit")
    nodes = page.locator("#graph .node.done")
    expect(nodes).to_have_count(4)
    left = {node.get_attribute("data-key"): node.bounding_box()["x"] for node in nodes.all()}
    assert left["measure"] < left["lowest"] == left["highest"] < left["report"]
    assert [status.state for status in user.client.wait(jobs, timeout=120)] == ["done"] * 3
    page.get_by_text("Description", exact=True).click()
    expect(page.locator("#description")).to_contain_text("Dependencies")
    assert_sound(page)
    nodes.last.click()
    expect(page.get_by_role("link", name="report.txt")).to_be_visible()

    page.goto("/grid")
    expect(page.locator("#legend")).to_contain_text("west")
    assert_sound(page)


def test_the_list_is_filtered_and_paged_and_keeps_the_focus_as_it_changes(page, user):
    jobs = [user.client.submit(f'JobName = "batch {n}"; Executable = "/bin/true";', hold=True) for n in range(52)]
    names = page.locator("#jobs .name a")
    page.goto("/?name=batch")
    expect(names).to_have_count(50)
    press(page, "Older →")
    expect(names).to_have_text(["batch 1", "batch 0"])

    box = page.get_by_label(f"Select job {jobs[0]}", exact=True)
    box.check()
    user.client.cancel(jobs[1])
    user.client.purge(jobs[1])
    expect(names).to_have_text(["batch 0"])
    expect(box).to_be_focused()
    expect(box).to_be_checked()

    page.get_by_label("Name").fill("batch 51")
    expect(names).to_have_text(["batch 51"])
    user.client.cancel(jobs)


def test_the_advice_for_a_stuck_job_can_be_followed_on_its_page(page, user):
    job = user.client.submit('Executable = "/bin/true";', hold=True)
    user.client.modify(job, {"Requirements": 'other.Name == "north"'})
    page.goto(f"/jobs/{job}")
    press(page.locator("#why"), "Release")
    press(page.locator("#why"), "Modify")
    page.get_by_label("Attribute").fill("Requirements")
    page.get_by_label("New value").fill('other.Name == "west"')
    press(page, "Apply")
    expect(page.locator("#state")).to_contain_text("done")
    assert user.client.status(job).sites == ["west"]


def test_a_flood_of_output_is_followed_at_its_end(page, user):
    job = user.submit_script('echo first; until [ -e "$SHARED/flood" ]; do sleep 0.1; done; seq 1000000; echo last')
    page.goto(f"/jobs/{job}")
    output = page.locator("#stdout")
    expect(output).to_have_text("first")
    user.write("flood", "")
    expect(output).to_contain_text("last")
    expect(output).to_have_attribute("data-cut", "")
    assert len(output.text_content()) < 200_000


def test_the_cpu_hours_are_the_same_for_every_period(page, user):
    user.finish(user.submit_script("sleep 0.5", 'Site = "west";'))
    used = page.request.get("/api/v1/usage?hours=1").json()["cpu_hours"]["west"]
    page.goto("/grid")
    for hours in page.locator("#hours option").evaluate_all("all => all.map(each => each.value)")[::-1]:
        with page.expect_response(f"**/usage?hours={hours}") as answer:
            page.locator("#hours").select_option(hours)
        answer.value.finished()
        shown = re.search(r"west\s+([0-9.]+) CPU hours", page.locator("#legend:has(strong)").inner_text())
        assert float(shown[1]) == pytest.approx(used, rel=0.02)


def test_reservations_and_tokens_are_made_and_given_up(page, user):
    page.goto("/grid")
    page.get_by_role("combobox", name="Site").select_option("west")
    page.get_by_label("Purpose").fill(MARKUP)
    press(page, "Reserve")
    expect(page.locator(".reservation").first).to_contain_text(f"{MARKUP}: west")
    with page.expect_response(lambda answer: answer.request.method == "POST") as repeat:
        press(page, "Reserve")
    (reservation,) = user.client.reservations.list().reservations
    assert repeat.value.json()["id"] == reservation.id
    assert reservation.end - reservation.start == pytest.approx(2 * 3600)
    assert_sound(page)
    press(page, f"Cancel {reservation.id}")
    press(page, "Cancel reservation")
    expect(page.get_by_text("Nothing is reserved.")).to_be_visible()
    press(page, "Reserve")
    expect(page.get_by_text("✓ Reserved.")).to_be_visible()
    (another,) = (each for each in user.client.reservations.list().reservations if each.id != reservation.id)
    user.client.reservations.cancel(another.id)

    page.goto("/account")
    page.get_by_label("What it is for").fill(MARKUP)
    press(page, "Make a token")
    bearer = {"Authorization": f"Bearer {page.locator('.secret').inner_text()}"}
    assert page.request.get("/api/v1/me", headers=bearer).ok
    press(page, f"Revoke {MARKUP}")
    assert_sound(page)
    press(page, "Revoke token")
    expect(page.locator("#results")).to_contain_text("revoked")
    assert page.request.get("/api/v1/me", headers=bearer).status == 401

    press(page, "Dark theme")
    press(page, "Log out")
    page.goto(f"/login?error={MARKUP}")
    expect(page.locator(".note")).to_have_text(MARKUP)
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    assert_sound(page)
    page.goto("/account")
    expect(page).to_have_url(re.compile("/login$"))


def test_a_banner_says_that_the_agent_is_down_until_it_is_back(page, user, faults):
    user.cli("down")
    expect(page.locator("#banner")).to_contain_text("Your agent is not answering")
    user.cli("up")
    expect(page.locator("#banner")).to_be_empty()
    assert all("503" in fault for fault in faults)
    faults.clear()


def test_outputs_that_cannot_be_downloaded_are_shown_for_what_they_are(page, user):
    script = "mkdir -p out/empty; cd out; echo latin > $(printf 'caf\\351'); ln -s nowhere lost; ln -s caf* best"
    job = user.submit_script(script, 'OutputSandbox = "out";')
    page.goto(urljoin(page.url, f"/jobs/{user.finish(job).id}"))
    expect(page.locator("#outputs a")).to_have_text(["out/best", "out/caf\\xe9"])
    expect(page.locator("#outputs li:not(:has(a))")).to_have_text(
        [re.compile("empty folder"), re.compile("to nowhere")]
    )
    for link in page.locator("#outputs a").all():
        with page.expect_download() as download:
            link.click()
        assert Path(download.value.path()).read_text() == "latin\n"
