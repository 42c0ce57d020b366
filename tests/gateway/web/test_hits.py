"""Opening a hit in its frame, and exporting the selection."""

import base64
import csv
import io
from datetime import datetime

from browser import (
    download_file,
    drag_pointer,
    expect_first_hit,
    get_button,
    open_checked_page,
    search_by_text,
    search_for_cup,
    sign_in,
)
from playwright.sync_api import expect

from passerby.shared.images import FILL_GREY, from_jpeg
from passerby.shared.media.files import compute_sha256
from passerby.shared.media.video import Video


def read_displayed_frame(page):
    """Return the image in the frame dialog as an RGB array."""
    data_url = page.locator("#context .boxer img").get_attribute("src")
    return from_jpeg(base64.b64decode(data_url.partition(",")[2]))


def download_csv_rows(page):
    return list(csv.DictReader(io.StringIO(download_file(page, "CSV").read_text("utf-8-sig"))))


def test_a_hit_opens_its_masked_frame_and_a_box_on_it_starts_another_search(page, clip_path):
    search_for_cup(page)
    expect(page.locator("#timeline")).to_contain_text("cam1")
    page.locator(".open").first.press("Enter")
    expect(page.locator("#context .box.object")).to_be_visible()

    page.get_by_label("Time", exact=True).fill("4")
    expect(page.locator("#context-status")).to_contain_text("0:04.0")
    person_region = read_displayed_frame(page)[95:345, 305:473]
    assert abs(person_region.astype(int) - FILL_GREY).max() < 6
    legend_swatch = page.locator("#context .legend li", has_text="Masked person").locator(".swatch")
    expect(legend_swatch).to_have_css("background-color", f"rgb({FILL_GREY}, {FILL_GREY}, {FILL_GREY})")

    page.get_by_label("Time", exact=True).fill("11")
    expect(page.locator("#context-status")).to_contain_text("0:11.0")
    drag_pointer(page, "#context .boxer", (400 / 640, 40 / 360), (580 / 640, 160 / 360))
    expect_first_hit(page, "cat", f"a box in {clip_path.name}")
    expect(page.locator("#example")).to_contain_text(clip_path.name)


def test_the_slider_and_the_steps_stop_at_the_last_frame(page):
    page.get_by_role("button", name="Open cat").click()
    get_button(page, "+5 s").click()
    page.keyboard.press(">")
    expect(page.locator("#context-status")).to_contain_text("0:11.9")
    assert float(page.get_by_label("Time", exact=True).get_attribute("max")) <= 12


def test_selected_hits_are_exported_and_a_double_click_exports_once(page, clip_path, list_new_entries):
    search_for_cup(page)
    page.get_by_role("checkbox").first.check()
    (row,) = download_csv_rows(page)
    assert row["label"] == "cup"
    assert row["sha256"] == compute_sha256(clip_path)
    assert len(row["model_fingerprint"]) == 64

    with page.expect_download() as html_download:
        get_button(page, "Printable page").dblclick(delay=200)
    for column in ("sha256", "model_fingerprint", "clock_start"):
        assert row[column] in html_download.value.path().read_text()

    with page.expect_download() as clip_download:
        get_button(page, "Clips").dblclick()
    with Video(clip_download.value.path()) as clip:
        assert 15 <= len(list(clip.decode_frames())) <= 32
    expect(get_button(page, "Clips")).to_be_visible()
    assert len(list_new_entries("clip")) == 1
    assert len(list_new_entries("export")) == 2


def test_an_export_has_the_times_that_the_browser_shows(browser, server):
    with open_checked_page(browser, server.page, timezone_id="Asia/Kolkata", locale="en-GB") as page:
        sign_in(page, server.token)
        search_for_cup(page)
        page.get_by_role("checkbox").first.check()
        (row,) = download_csv_rows(page)
        assert row["clock_start"].endswith("+05:30")
        shown_time = datetime.fromisoformat(row["clock_start"]).time().isoformat()
        expect(page.locator(".hit .interval").first).to_contain_text(shown_time)


def test_the_keyboard_selects_hits_of_two_searches_for_one_export(page):
    page.keyboard.press("/")
    page.keyboard.type("a cup of coffee\n")
    expect_first_hit(page, "cup", "a cup of coffee")
    for key in ("Tab", "Tab", "Enter", "x", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#selection-count")).to_have_text("1 selected")
    expect(page.locator(".hit:focus-within strong")).not_to_have_text("cup")

    search_by_text(page, "a cat")
    expect_first_hit(page, "cat", "“a cat”")
    page.locator(".open").first.press("x")
    page.keyboard.press("m")
    expect(page.locator("#selection-count")).to_have_text("2 selected, 1 from other searches")
    assert [row["label"] for row in download_csv_rows(page)] == ["cup", "cat"]
    assert "Hit 1: “a cup of coffee”. Hit 2: “a cat”." in download_file(page, "Printable page").read_text()

    get_button(page, "Clear").click()
    expect(page.locator(".hit :checked")).to_have_count(0)
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keyboard shortcuts")).to_be_visible()
