"""Fixtures for the web page, in Chromium, against a running server."""

import pytest
from browser import open_checked_page, sign_in
from playwright.sync_api import expect, sync_playwright

from servers import require_executable


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_executable("chromium"))


@pytest.fixture
def signed_out_page(browser, server):
    with open_checked_page(browser, server.page) as page:
        yield page


@pytest.fixture
def page(signed_out_page, server):
    """The page, signed in as an admin, once it lists the sample's sightings."""
    sign_in(signed_out_page, server.token)
    expect(signed_out_page.locator("#all .hit").first).to_be_visible()
    expect(signed_out_page.get_by_label("Camera").first).to_contain_text("cam1")
    return signed_out_page


@pytest.fixture
def list_new_entries(server):
    """A function that returns the log entries of one action that were appended during the test."""
    with server.open_archive() as archive:
        entry_count = len(archive.log())

    def list_entries(action):
        with server.open_archive() as archive:
            return [entry for entry in archive.log()[entry_count:] if entry.action == action]

    return list_entries
