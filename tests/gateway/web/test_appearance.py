"""The themes, the narrow layout and the page's terms."""

import re

from browser import get_button, open_section, search_for_cup
from playwright.sync_api import expect


def get_background_brightness(page):
    color = page.evaluate("getComputedStyle(document.body).backgroundColor")
    return max(map(int, re.findall(r"\d+", color)))


def test_the_theme_follows_the_system_until_it_is_switched(page):
    assert get_background_brightness(page) > 200
    page.emulate_media(color_scheme="dark")
    expect(get_button(page, "Dark theme")).to_have_attribute("aria-pressed", "true")
    assert get_background_brightness(page) < 50
    get_button(page, "Dark theme").click()
    page.reload()
    expect(get_button(page, "Dark theme")).to_have_attribute("aria-pressed", "false")
    assert get_background_brightness(page) > 200


def test_no_section_overflows_at_390_pixels(page):
    page.set_viewport_size({"width": 390, "height": 700})
    page.get_by_label("Purpose").fill("x" * 200)
    search_for_cup(page)
    for section, content in (("Search", ".hit"), ("Sources", "#source-list td"), ("Oversight", "#log td")):
        open_section(page, section)
        expect(page.locator(f"{content}:visible").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, section
    assert not re.search("picture|folder", page.locator("body").text_content(), re.IGNORECASE)
