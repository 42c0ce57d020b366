"""Helpers that operate the web page in Chromium."""

import base64
import mimetypes
from contextlib import contextmanager

from playwright.sync_api import expect

TIMEOUT_MS = 120_000

expect.set_options(timeout=TIMEOUT_MS)

_DROP_SCRIPT = """({name, type, content}) => {
    const dataTransfer = new DataTransfer();
    const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], name, {type}));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
_COPY_SCRIPT = """async (content) => {
    const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
    const image = new Blob([bytes], {type: "image/png"});
    await navigator.clipboard.write([new ClipboardItem({"image/png": image})]);
}"""


@contextmanager
def open_checked_page(browser, url, **options):
    """Yield a page at `url`. A script error, CSP violation or request to another host fails the test."""
    violations = []

    def record_csp_violation(message):
        if "Content Security" in message.text:
            violations.append(message.text)

    def record_external_request(request):
        if not request.url.startswith((url, "data:", "blob:")):
            violations.append(request.url)

    defaults = {"viewport": {"width": 1280, "height": 680}, "locale": "en-US"}
    with browser.new_page(**defaults | options) as page:
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", violations.append)
        page.on("console", record_csp_violation)
        page.on("request", record_external_request)
        page.goto(url)
        yield page
    assert not violations


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def open_section(page, name):
    page.get_by_role("link", name=name).click()


def get_button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


def search_by_text(page, text):
    page.get_by_label("Describe an object").fill(text)
    page.keyboard.press("Enter")


def search_by_image(page, image_path):
    """Choose the file `image_path`, and search for the whole image."""
    page.get_by_label("choose an image").set_input_files(image_path)
    get_button(page, "Use the whole image").click()


def drop_file(page, path):
    content = base64.b64encode(path.read_bytes()).decode()
    mime_type = mimetypes.guess_type(path)[0] or ""
    page.evaluate(_DROP_SCRIPT, {"name": path.name, "type": mime_type, "content": content})


def paste_png(page, path):
    """Put the PNG at `path` on the browser's clipboard, and press the paste key."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate(_COPY_SCRIPT, base64.b64encode(path.read_bytes()).decode())
    page.keyboard.press("ControlOrMeta+v")


def drag_pointer(page, selector, start, end):
    """Drag from `start` to `end`, which are (x, y) fractions of the element that `selector` matches."""
    expect(page.locator(selector)).to_be_visible()
    bounds = page.locator(selector).bounding_box()

    def move_pointer(x, y):
        page.mouse.move(bounds["x"] + x * bounds["width"], bounds["y"] + y * bounds["height"], steps=3)

    move_pointer(*start)
    page.mouse.down()
    move_pointer(*end)
    page.mouse.up()


def expect_first_hit(page, label, status_text):
    """Wait until the status line contains `status_text` and the first hit has `label`."""
    expect(page.locator("#status")).to_contain_text(status_text)
    expect(page.locator(".hit strong").first).to_have_text(label)


def search_for_cup(page):
    search_by_text(page, "a cup of coffee")
    expect_first_hit(page, "cup", "a cup of coffee")


def download_file(page, button_name):
    """Click the button `button_name`, and return the path of the file that it downloads."""
    with page.expect_download() as download:
        get_button(page, button_name).click()
    return download.value.path()


def add_server_path(page, path):
    page.get_by_label("A directory or file on the server").fill(str(path))
    page.keyboard.press("Enter")


def forget_source(page, file_name, reason=None):
    """Forget `file_name` in the Sources section. Without `reason`, that field is left as it is."""
    get_button(page, f"Forget {file_name}").click()
    if reason:
        page.get_by_label("Why, for the query log").fill(reason)
    get_button(page.locator("#forget"), "Forget").click()
    expect(page.locator("#source-list")).not_to_contain_text(file_name)


def start_dataset_audit(page, directory, minutes=0):
    """Fill in the audit form, and submit it with a double click."""
    page.get_by_label("What to audit").select_option("dataset")
    page.get_by_label("The dataset's directory").fill(str(directory))
    page.get_by_label("Budget in minutes").fill(str(minutes))
    get_button(page, "Start audit").dblclick()
