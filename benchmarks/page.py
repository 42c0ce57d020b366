"""The web page in Chromium against the same searches over gRPC, in a store of 100,000 sightings."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import typer
from playwright.sync_api import sync_playwright

from benchmarks import data, synthetic_store
from benchmarks.service import measure_seconds, start_server

_HIT_COUNT = 192
"""The number of hits in the page's first request."""
# Runs the statement at %s, and returns the milliseconds until a new thumbnail is decoded and drawn.
_TIMING_SCRIPT = """async (argument) => {
  const getLastThumbnail = () => [...document.querySelectorAll(".hit img")].pop();
  const countHits = () => document.querySelectorAll(".hit").length;
  const previousThumbnail = getLastThumbnail();
  const previousCount = countHits();
  const start = performance.now();
  %s;
  while (!getLastThumbnail() || (getLastThumbnail() === previousThumbnail && countHits() === previousCount)) {
    if (performance.now() - start > 20000) throw new Error(`timeout after ${previousCount} hits`);
    await new Promise(requestAnimationFrame);
  }
  await getLastThumbnail().decode();
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""
_SUBMIT_STATEMENT = (
    'const form = document.querySelector("#query"); form.text.value = argument; form.requestSubmit()'
)
_SCROLL_STATEMENT = "scrollTo(0, document.body.scrollHeight)"
_TEXT_QUERIES = (
    "red toy car",
    "a vase",
    "rubber duck",
    "boot",
    "alarm clock",
    "a dog",
    "teddy bear",
    "drink can",
    "backpack",
)


def main(sightings: int = 100_000, pages: int = 60) -> None:
    photo = data.get_open_data_path("objects/rc_car/01.jpg")
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        store = Path(directory) / "store"
        synthetic_store.populate_store(store, sightings)
        with start_server(store, Path(directory)) as (archive, _, address):
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(address)
            page.get_by_label("Token").fill((store / "token").read_text().strip())
            page.keyboard.press("Enter")
            page.wait_for_selector(".hit")
            page.locator("#query input[type=file]").set_input_files(photo)
            page.wait_for_selector(".score:not(:empty)")
            for kind, texts in (("image", [""] * 5), ("text", _TEXT_QUERIES)):
                timings_ms = []
                for text in texts:
                    search = partial(
                        archive.search, None if text else photo, text=text or None, limit=_HIT_COUNT
                    )
                    timings_ms.append(
                        (
                            1e3 * measure_seconds(search),
                            page.evaluate(_TIMING_SCRIPT % _SUBMIT_STATEMENT, text),
                        )
                    )
                grpc_ms, page_ms = np.median(timings_ms[1:], 0)
                allowed_ms = 1.2 * grpc_ms + 200
                print(
                    f"{kind}: gRPC {grpc_ms:.0f} ms, page {page_ms:.0f} ms, allowed {allowed_ms:.0f} ms",
                    flush=True,
                )
            scroll_ms = []
            for _ in range(pages):
                page.wait_for_timeout(300)
                scroll_ms.append(page.evaluate(_TIMING_SCRIPT % _SCROLL_STATEMENT))
            thirds = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(scroll_ms, 3))
            print(
                f"scrolling to {page.locator('.hit').count()} hits: "
                f"median by thirds {thirds} ms per page, maximum {max(scroll_ms):.0f}"
            )


if __name__ == "__main__":
    typer.run(main)
