"""A member's parameters on its own page and its group's, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.web_portal.test_pages import MARKUP, assert_sound, browser, faults, page, portal, user

__all__ = ["browser", "faults", "page", "portal", "user"]
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("parameters")]


def test_members_show_their_parameters(page, user):
    values = f'{{"{MARKUP}", "https://me:hunter2@example.org/{"x" * 200}"}}'
    sweep = f'JobType = "Parametric"; Executable = "/bin/echo"; Environment = "A=_PARAM_"; Parameters = {values};'
    group = user.client.submit(sweep, hold=True)
    page.goto(f"/jobs/{group}")
    expect(page.locator("#members")).to_contain_text(f"= {MARKUP}")
    expect(page.locator("#members")).to_contain_text("me:***@example.org")
    expect(page.locator("#parameters")).to_be_hidden()
    assert_sound(page)
    page.goto(f"/jobs/{group}.0")
    expect(page.locator("#parameters code")).to_have_text(MARKUP)
    assert_sound(page)
    assert list(page.request.get(f"/api/v1/jobs/{group}.0").json()["parameters"].values()) == [MARKUP]
