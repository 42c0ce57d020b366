"""The search form, the URL and the selection, which show one state."""

import re
import shutil

import pytest
from browser import (
    expect_first_hit,
    forget_source,
    get_button,
    open_checked_page,
    open_section,
    search_by_image,
    search_by_text,
    search_for_cup,
    sign_in,
)
from playwright.sync_api import expect

from passerby.shared.records import COLORS
from scenes import CAT, save_image


def get_filter(page, name):
    return page.locator(f"#filters [name={name}]")


def test_reload_and_back_restore_the_query_the_filters_and_the_selection(page):
    def expect_cup_search():
        expect_first_hit(page, "cup", "a cup of coffee")
        expect(page.get_by_label("Describe an object")).to_have_value("a cup of coffee")
        expect(page.get_by_label("Purpose")).to_have_value("Case 17")
        expect(get_filter(page, "camera")).to_have_value("cam1")
        expect(get_filter(page, "after")).to_have_value("2024-03-01T00:00")
        expect(page.get_by_role("checkbox").first).to_be_checked()
        expect(page.get_by_role("checkbox").last).not_to_be_checked()

    page.get_by_label("Purpose").fill("Case 17")
    search_for_cup(page)
    page.get_by_role("checkbox").first.check()
    get_filter(page, "camera").select_option("cam1")
    get_filter(page, "after").fill("2024-03-01T00:00")
    expect_cup_search()
    assert "Case" not in page.url
    page.reload()
    expect_cup_search()

    get_button(page, "More like this").first.click()
    expect(page.locator("#status")).to_contain_text("the cup in")
    page.go_back()
    expect_cup_search()
    page.go_forward()
    expect(page.locator("#example")).to_contain_text("Like the cup in")


def test_a_filter_change_runs_the_query_that_the_form_shows(page, tmp_path, list_new_entries):
    search_for_cup(page)
    page.get_by_label("Describe an object").fill("a cat")
    get_filter(page, "camera").select_option("cam1")
    expect_first_hit(page, "cat", "“a cat”")

    get_button(page, "More like this").first.click()
    expect(page.locator("#status")).to_contain_text("the cat in")
    get_filter(page, "label").select_option("cup")
    expect_first_hit(page, "cup", "the cat in")
    expect(page.get_by_label("Describe an object")).to_have_value("")
    expect(page.locator("#example")).to_contain_text("Like the cat in")

    search_by_image(page, save_image(tmp_path / "cat.png", CAT))
    expect_first_hit(page, "cup", "for cat.png")
    search_count = len(list_new_entries("search"))
    get_button(page, "Remove").click()
    get_filter(page, "label").select_option("cat")
    expect_first_hit(page, "cat", "Describe an object")
    assert len(list_new_entries("search")) == search_count == 5


def test_an_error_replaces_the_hits_until_a_retry_succeeds(page):
    error_panel = page.locator("#results-placeholder")
    search_for_cup(page)
    page.context.set_offline(True)
    get_filter(page, "label").select_option("cat")
    expect(error_panel).to_contain_text("cannot be reached")
    expect(page.locator(".hit")).to_have_count(0)
    expect(page.locator("#status")).to_be_empty()
    page.context.set_offline(False)
    get_button(error_panel, "Retry").click()
    expect_first_hit(page, "cat", "a cup of coffee")

    get_filter(page, "after").fill("2024-03-19T00:00")
    expect(error_panel).to_contain_text("Nothing was found")
    get_filter(page, "before").fill("2024-03-18T00:00")
    expect(error_panel).to_contain_text("From is later than To")
    expect(get_button(error_panel, "Retry")).to_be_visible()


def test_equal_bounds_include_their_minute_and_a_card_shows_its_camera_and_times(page):
    for name in ("after", "before"):
        get_filter(page, name).fill("2024-03-17T15:30")
    card = page.locator(".hit", has=page.get_by_alt_text("Open cat"))  # it appears seconds after 15:30:00
    expect(card.locator(".camera")).to_have_text("cam1")
    expect(page.get_by_alt_text("Open rocket")).to_have_count(0)
    expect(card.locator(".interval")).to_have_text(re.compile(r"3:30:0\d\sPM\s–\s3:30:11\sPM"))  # noqa: RUF001
    assert card.locator(".interval").evaluate("(line) => line.scrollWidth <= line.clientWidth")


def test_cards_show_their_color_and_the_color_filter_selects_them(page, server):
    with server.open_archive() as archive:
        colors = [sighting.color for sighting in archive.sightings()]
    color = next(filter(None, colors))
    assert colors.count(color) < len(colors)
    expect(get_filter(page, "color").locator("option")).to_have_text(["Any", *COLORS])
    get_filter(page, "color").select_option(color)
    expect(page.locator(".hit .color")).to_have_text([color] * colors.count(color))
    expect(page.locator(".hit")).to_have_count(colors.count(color))
    expect(page).to_have_url(re.compile(f"color={color}"))


def test_scrolling_shows_each_of_many_hits_once(page):
    """The sample is too small for a second page, so its responses are replaced with copies of one hit."""
    hit_count = 250
    requested_limits = []
    thumbnail = page.locator(".hit img").first.get_attribute("src").partition(",")[2]

    def respond_with_hits(route):
        limit = route.request.post_data_json["limit"]
        requested_limits.append(limit)
        hit = route.fetch().json()["hits"][0]
        hits = [
            hit | {name: hit[name] | {"id": str(index)} for name in ("sighting", "view")}
            for index in range(min(limit, hit_count))
        ]
        route.fulfill(json={"hits": hits})

    def respond_with_thumbnails(route):
        route.fulfill(json={"jpegs": dict.fromkeys(route.request.post_data_json["view_ids"], thumbnail)})

    page.route("**/Search/Search", respond_with_hits)
    page.route("**/BatchGetThumbnails", respond_with_thumbnails)
    search_for_cup(page)
    page.wait_for_function(
        "() => { scrollTo(0, document.body.scrollHeight); return document.querySelector('#more').hidden; }"
    )
    card_ids = page.locator(".hit input").evaluate_all("(inputs) => inputs.map((input) => input.value)")
    assert card_ids == [str(index) for index in range(hit_count)]
    assert requested_limits == [192, 768]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2024-10-27T01:59", "2024-10-26T23:59:59.999999Z"),
        ("2024-10-27T02:30", "2024-10-27T01:30:59.999999Z"),
        ("2024-03-17T15:30:10", "2024-03-17T14:30:10.999999Z"),
    ],
)
def test_upper_bound_is_the_last_instant_of_its_local_time(browser, server, value, expected):
    with open_checked_page(browser, server.page, timezone_id="Europe/Berlin") as page:
        script = "async (value) => (await import('/core/time_bounds.js')).getUpperBound(value)"
        assert page.evaluate(script, value) == expected


def test_a_typed_date_and_a_double_click_each_search_once(page, list_new_entries):
    get_filter(page, "after").fill("2020-01-01T00:00")
    page.get_by_label("Describe an object").fill("a cup of coffee")
    get_button(page, "Search").dblclick(delay=200)
    expect_first_hit(page, "cup", "a cup of coffee")
    assert len(list_new_entries("search")) == 1

    get_filter(page, "after").press_sequentially("03172024")
    page.get_by_label("Purpose").focus()
    expect(page).to_have_url(re.compile("after=2024-03-17"))
    expect_first_hit(page, "cup", "a cup of coffee")
    assert len(list_new_entries("search")) == 2


@pytest.fixture
def extra_photo(server, shared_directory):
    """An indexed photo of a cat. Its file name and its camera contain "secret"."""
    path = save_image(shared_directory / "secret-camera/secret-cat.png", CAT)
    with server.open_archive() as archive:
        archive.index(path)
    yield path
    shutil.rmtree(path.parent)


def test_a_forgotten_source_leaves_no_trace_of_its_query_hits_or_job(extra_photo, page):
    card = page.locator(".hit", has_text=extra_photo.name)
    search_by_text(page, "a cat")
    card.get_by_role("checkbox").check()
    thumbnail_url = card.locator("img").get_attribute("src")
    card.locator(".open").click()
    expect(page.locator("#context .box.object")).to_be_visible()
    get_button(page.locator("#context"), "More like this").click()
    expect_first_hit(page, "cat", f"the cat in {extra_photo.name}")

    open_section(page, "Sources")
    expect(page.locator("#jobs")).to_contain_text(extra_photo.name)
    forget_source(page, extra_photo.name)
    expect(page.locator("#jobs")).not_to_contain_text(extra_photo.name)
    open_section(page, "Search")
    expect_first_hit(page, re.compile("."), "Describe an object")
    expect(page.locator("body")).not_to_contain_text("secret")
    expect(page.locator("#selection")).to_be_hidden()
    assert thumbnail_url not in page.content()
    assert "secret" not in page.content() + page.evaluate("JSON.stringify(sessionStorage)")

    page.go_back()
    page.go_back()
    expect(page.locator("#notice")).to_contain_text("no longer in the store")


def test_returning_after_an_erasure_removes_its_hits_and_logs_no_search(
    extra_photo, page, server, list_new_entries
):
    card = page.locator(".hit", has_text=extra_photo.name)
    search_by_text(page, "a cat")
    card.get_by_role("checkbox").check()
    page.get_by_label("Purpose").fill("Not submitted")
    open_section(page, "Sources")
    with server.open_archive() as archive:
        archive.forget(extra_photo)
    open_section(page, "Search")
    expect(page.locator("#stale")).to_be_visible()
    expect(card).to_have_count(0)
    expect(page.locator("#selection-count")).to_have_text("0 selected")
    expect_first_hit(page, "cat", "“a cat”")
    assert [entry.purpose for entry in list_new_entries("search")] == [""]

    get_button(page, "Search again").click()
    expect(page.locator("#stale")).to_be_hidden()
    expect_first_hit(page, "cat", "“a cat”")
    assert [entry.purpose for entry in list_new_entries("search")] == ["", "Not submitted"]


def test_a_link_opens_its_search_after_sign_in_through_the_tls_proxy(browser, server, proxy):
    with open_checked_page(browser, proxy.page_url, ignore_https_errors=True) as page:
        page.goto(f"{proxy.page_url}/#search?text=a+cat&camera=cam1")
        sign_in(page, server.token)
        expect_first_hit(page, "cat", "“a cat”")
        expect(get_filter(page, "camera")).to_have_value("cam1")
