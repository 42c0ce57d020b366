"""Searching by an image that is chosen, dropped or pasted, or by a box on it."""

import numpy as np
import pillow_heif
import pytest
from browser import (
    drag_pointer,
    drop_file,
    expect_first_hit,
    get_button,
    open_section,
    paste_png,
    search_by_image,
    search_by_text,
)
from PIL import ExifTags, Image
from playwright.sync_api import expect

from passerby.sample import create_background, paste_image
from scenes import CAT, CUP, WOMAN, save_image

CUP_BOX = (60, 200, 186, 320)


def create_scene():
    """Return a 640 x 360 image with a cup in `CUP_BOX` and a woman beside it."""
    return paste_image(paste_image(create_background(), CUP, *CUP_BOX[:2]), WOMAN, 400, 60)


def draw_cup_box(page):
    x1, y1, x2, y2 = CUP_BOX
    drag_pointer(page, "#box-prompt .boxer", (x1 / 640, y1 / 360), (x2 / 640, y2 / 360))


def test_a_dropped_image_is_not_searched_until_its_box_is_drawn_and_survives_a_reload(
    page, tmp_path, list_new_entries
):
    drop_file(page, save_image(tmp_path / "scene.png", create_scene()))
    expect(page.locator("#box-prompt")).to_be_visible()
    page.locator("#filters [name=camera]").select_option("cam1")
    page.get_by_label("Purpose").press("Enter")
    draw_cup_box(page)
    expect_first_hit(page, "cup", "a box in scene.png")
    (entry,) = list_new_entries("search")
    assert entry.outcome.startswith("answered")

    page.reload()
    expect_first_hit(page, "cup", "a box in scene.png")
    expect(page.locator("#example .box:not(.object)")).to_be_visible()
    assert list_new_entries("search")[-1].query == entry.query


def test_a_pasted_image_is_boxed_by_keyboard_and_an_invalid_file_keeps_the_results(page, tmp_path):
    paste_png(page, save_image(tmp_path / "cat.png", CAT))
    expect(page.locator("#box-prompt .boxer")).to_be_focused()
    move_keys = ["ArrowLeft"] * 14 + ["ArrowUp"] * 13
    resize_keys = ["Shift+ArrowRight", "Shift+ArrowDown"] * 24
    for key in (*move_keys, *resize_keys, "Enter"):
        page.keyboard.press(key)
    expect_first_hit(page, "cat", "a box in image.png")

    for name, expected_message in (("notes.txt", "is not an image"), ("broken.jpg", "cannot be read")):
        (tmp_path / name).write_text("text")
        page.get_by_label("choose an image").set_input_files(tmp_path / name)
        expect(page.locator("#notice")).to_contain_text(f"{name} {expected_message}")
        expect_first_hit(page, "cat", "a box in image.png")


@pytest.mark.parametrize("file_name", ["rotated.webp", "scene.heic"])
def test_a_box_selects_the_same_pixels_in_formats_that_browsers_misread(
    page, tmp_path, list_new_entries, file_name
):
    image = Image.fromarray(create_scene())
    if file_name.endswith(".heic"):
        pillow_heif.from_pillow(image).save(tmp_path / file_name, quality=90)
    else:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / file_name, exif=exif, quality=90)
    page.get_by_label("choose an image").set_input_files(tmp_path / file_name)
    draw_cup_box(page)
    expect_first_hit(page, "cup", f"a box in {file_name}")
    (entry,) = list_new_entries("search")
    np.testing.assert_allclose(entry.query["boxes"], [CUP_BOX], atol=2)


def test_a_query_for_a_person_is_refused_with_a_reason_and_logged_once(page, tmp_path, list_new_entries):
    refusal = page.locator("#results .refusal")
    search_by_image(page, save_image(tmp_path / "woman.png", WOMAN))
    expect(refusal).to_contain_text("Search for an object instead")
    page.locator("#filters [name=camera]").select_option("cam1")
    get_button(refusal, "Draw a box on the image").click()
    expect(page.locator("#box-prompt")).to_be_visible()

    query_with_markup = "<img src=x> a woman in orange"
    search_by_text(page, query_with_markup)
    expect(refusal).to_contain_text('describe a person ("woman")')
    expect(page.locator(".hit")).to_have_count(0)
    assert len(list_new_entries("search")) == 2
    open_section(page, "Oversight")
    expect(page.locator("#log tbody tr").first).to_contain_text(query_with_markup)
