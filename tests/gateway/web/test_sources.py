"""Adding footage, following its jobs, and forgetting sources."""

import shutil

from browser import (
    add_server_path,
    download_file,
    drop_file,
    forget_source,
    get_button,
    open_section,
    search_by_text,
)
from playwright.sync_api import expect

from scenes import CAT, CUP, save_image


def upload_files(page, paths):
    page.get_by_label("upload videos").set_input_files(paths)


def test_a_failed_upload_is_still_listed_after_ten_others_and_a_reload(page, tmp_path, footage):
    (tmp_path / "unreadable.mp4").write_text("text")
    (tmp_path / "large.mp4").write_bytes(bytes(6_000_000))
    copies = [shutil.copy(footage / "rocket.jpg", tmp_path / f"copy{index}.jpg") for index in range(10)]
    open_section(page, "Sources")
    upload_files(page, [tmp_path / "unreadable.mp4", tmp_path / "large.mp4", *copies])
    expect(page.locator("#jobs > li", has_text="copy9.jpg")).to_contain_text("Finished")
    for _ in range(2):
        expect(page.locator("#jobs")).to_contain_text("unreadable.mp4: not a photo or a video")
        expect(page.locator("#uploads")).to_contain_text("larger than the server's limit of 5 MB")
        page.reload()
    get_button(page.locator("#uploads"), "Dismiss").click()
    expect(page.locator("#uploads > li")).to_have_count(0)


def test_only_the_upload_in_progress_says_uploading(page, footage):
    held_routes = []
    page.route("**/api/Index/Upload?*", lambda route: held_routes.append(route))
    open_section(page, "Sources")
    upload_files(page, [footage / "rocket.jpg", footage / "portrait.jpg"])
    expect(page.locator("#uploads .job-status")).to_have_text(["Uploading", "Queued"])
    get_button(page.locator("#uploads"), "Cancel").click()
    expect(page.locator("#uploads .job-status")).to_have_text(["Uploading"])


def test_two_dropped_files_with_one_name_are_told_apart_and_the_name_stays_text(page, tmp_path):
    name = "=1+1 <b>photo.png"  # a spreadsheet formula with HTML markup
    open_section(page, "Sources")
    for image in (CUP, CAT):
        drop_file(page, save_image(tmp_path / name, image))
    rows = page.locator("#source-list tr", has_text=name)
    expect(rows).to_have_count(2)
    source_ids = rows.locator(".id").all_text_contents()
    assert len(set(source_ids)) == 2

    open_section(page, "Search")
    search_by_text(page, "a cup of coffee")
    page.get_by_role("checkbox", name=f"cup in {name}").check()
    short_ids = page.locator(".hit", has_text=name).locator(".source-id").all_text_contents()
    assert set(short_ids) == {source_id[:4] for source_id in source_ids}
    assert f'"\'{name}"' in download_file(page, "CSV").read_text()


def test_each_erasure_is_logged_with_its_own_reason_and_its_source(page, shared_directory, list_new_entries):
    directory = shared_directory / "added"
    save_image(directory / "cat.png", CAT)
    save_image(directory / "cup.png", CUP)
    open_section(page, "Sources")
    add_server_path(page, directory)
    expect(page.locator("#source-list tr", has_text=str(directory))).to_have_count(2)
    source_id = page.locator("#source-list tr", has_text="cup.png").locator(".id").text_content()

    shutil.rmtree(directory)
    open_section(page, "Search")
    page.get_by_role("button", name="Open cat in cat.png").click()
    expect(page.locator("#context-status")).to_contain_text("has been moved")
    expect(page.locator("#context-thumbnail img")).to_be_visible()
    page.keyboard.press("Escape")

    open_section(page, "Sources")
    forget_source(page, "cat.png", "Request 4")
    forget_source(page, "cup.png")
    assert [entry.purpose for entry in list_new_entries("forget")] == ["Request 4", ""]
    open_section(page, "Oversight")
    expect(page.locator("#log tbody tr").first).to_contain_text(f"sources: {source_id}")


def test_adding_a_directory_again_reports_a_changed_camera_and_a_forgotten_file(
    page, shared_directory, list_new_entries
):
    def add_directory(camera):
        page.locator("#add-path").get_by_label("Camera").fill(camera)
        add_server_path(page, directory)

    directory = shared_directory / "repeated"
    save_image(directory / "kept.png", CAT)
    save_image(directory / "erased.png", CUP)
    open_section(page, "Sources")
    add_directory("north")
    rows = page.locator("#source-list tr", has_text=str(directory))
    expect(rows).to_have_count(2)
    forget_source(page, "erased.png")

    add_directory("south")
    (forget_entry,) = list_new_entries("forget")
    job_card = page.locator("#jobs > li").first
    expect(job_card).to_contain_text("kept.png: its camera was changed from 'north' to 'south'")
    expect(job_card).to_contain_text(
        f"erased.png: it had been forgotten (query log entry {forget_entry.number})"
    )
    expect(rows.filter(has_text="south")).to_have_count(2)
    (entry,) = list_new_entries("amend")
    assert (entry.user, entry.query["previous_camera"], entry.query["camera"]) == ("owner", "north", "south")
