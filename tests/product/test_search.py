"""Search quality that users see: colors, strong hits, reasons, and the change of a store's embedder."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import passerby
from commands import run_command
from passerby.services.embedding import clip, siglip
from scenes import CAT, MOTORCYCLE, WOMAN, save_image

RELEASED_STORE = Path(__file__).parents[1] / "storage/formats/2"
CHANNELS = {"red": [0, 1, 2], "blue": [2, 1, 0], "night": [1, 1, 1]}


def fetch_value(store, sql):
    with closing(sqlite3.connect(store / "catalogue.sqlite")) as database:
        return database.execute(sql).fetchone()[0]


def get_embedder_name(store):
    return fetch_value(store, "SELECT value FROM meta WHERE key = 'embedder'")


def list_strong_stems(hits):
    return sorted({Path(hit.sighting.source).stem for hit in hits if hit.strong})


@pytest.fixture(scope="module")
def motorcycle_store(tmp_path_factory):
    """A store of a red, a blue and a monochrome motorcycle, and a cat."""
    directory = tmp_path_factory.mktemp("motorcycles")
    for name, channels in CHANNELS.items():
        save_image(directory / f"photos/{name}.png", np.ascontiguousarray(MOTORCYCLE[..., channels]))
    save_image(directory / "photos/cat.png", CAT)
    with passerby.open(directory / "store") as archive:
        archive.index(directory / "photos")
    return directory / "store"


def test_sightings_have_a_color_unless_the_image_is_monochrome(motorcycle_store):
    with passerby.open(motorcycle_store) as archive:
        sightings = archive.sightings(label="motorcycle")
        assert {Path(sighting.source).stem: sighting.color for sighting in sightings} == {
            "red": "red",
            "blue": "blue",
            "night": None,
        }
        assert all(0.5 < sighting.confidence <= 1 for sighting in sightings)
        assert list_strong_stems(archive.search(text="motorcycle", color=" Blue")) == ["blue"]


def test_the_command_filters_by_color(motorcycle_store):
    result = run_command("sightings", "--color", "blue", "--json", "--store", motorcycle_store)
    assert {json.loads(line)["color"] for line in result.stdout.splitlines()} == {"blue"}


def test_the_color_filter_rejects_an_unknown_name(archive):
    (cat,) = archive.sightings(label="cat")
    assert cat in archive.sightings(color=cat.color)
    assert cat not in archive.sightings(color="gray")
    with pytest.raises(passerby.UsageError, match="color='rde' must be one of black"):
        archive.sightings(color="rde")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("red motorcycle", ["red"]),
        ("blaues Motorrad", ["blue"]),
        ("moto rouge", ["red"]),
        ("红色摩托车", ["red"]),
        ("yellow motorcycle", []),
        ("red van", []),
    ],
)
def test_a_text_hit_is_strong_only_if_its_type_and_color_fit(motorcycle_store, text, expected):
    with passerby.open(motorcycle_store) as archive:
        hits = archive.search(text=text)
    assert list_strong_stems(hits) == expected
    assert [hit.strong for hit in hits] == sorted((hit.strong for hit in hits), reverse=True)
    assert all(0 <= hit.score <= 1 for hit in hits)


def test_an_outcome_says_why_nothing_was_stored(tmp_path):
    with passerby.open(tmp_path / "store") as archive:
        cat, woman = archive.index(
            [save_image(tmp_path / "a.png", CAT), save_image(tmp_path / "b.png", WOMAN)]
        )
    assert (cat.sightings, cat.reason) == (1, "")
    assert (woman.status, woman.sightings) == ("indexed", 0)
    assert woman.reason.startswith("people")


def test_forget_erases_patch_codes_and_check_restores_them(store):
    with passerby.open(store) as archive:
        expected_hits = archive.search(CAT)
        with closing(sqlite3.connect(store / "catalogue.sqlite", isolation_level=None)) as database:
            (codes,) = database.execute("DELETE FROM patch_codes RETURNING codes").fetchall()[0]
        assert not archive.search(CAT)[0].strong
        assert [fault.mended for fault in archive.check()] == [True]
        assert archive.search(CAT) == expected_hits
        assert expected_hits[0].strong
        assert any(codes[:64] in file.read_bytes() for file in store.glob("catalogue*"))
        archive.forget(archive.sources())
    assert not any(codes[:64] in file.read_bytes() for file in store.glob("catalogue*"))


def test_a_released_store_keeps_clip_until_a_complete_reembed_and_needs_no_people(tmp_path):
    store = shutil.copytree(RELEASED_STORE, tmp_path / "store")

    def raise_interrupt(_fraction):
        raise KeyboardInterrupt

    with passerby.open(store) as archive:
        clip_hits = [(hit.view, hit.score) for hit in archive.search(text="a cat")]
        with pytest.raises(passerby.UsageError, match="passerby reembed"):
            archive.sightings(color="brown")
        generation_sql = "SELECT coalesce(max(value), 0) FROM meta WHERE key = 'generation'"
        generation_without_colors = fetch_value(store, generation_sql)
        with pytest.raises(KeyboardInterrupt):
            archive.reembed(progress=raise_interrupt)
        assert fetch_value(store, generation_sql) != generation_without_colors
        assert get_embedder_name(store) == clip.MODEL
        assert [(hit.view, hit.score) for hit in archive.search(text="a cat")] == clip_hits

        view_count = archive.reembed()
        assert get_embedder_name(store) == siglip.MODEL
        assert fetch_value(store, "SELECT count(*) FROM patch_codes") == view_count
        best_hit = archive.search(CAT)[0]
        assert (best_hit.sighting.label, best_hit.strong) == ("cat", True)
        assert best_hit.sighting in archive.sightings(color="brown")
        with pytest.raises(passerby.UsageError, match="--people"):
            archive.reembed("clip")


def test_a_new_store_can_use_clip_and_then_has_no_patch_codes(tmp_path):
    with passerby.open(tmp_path / "store", embedder="clip") as archive:
        archive.index(save_image(tmp_path / "a.png", CAT))
        assert archive.search(CAT)[0].strong
    assert get_embedder_name(tmp_path / "store") == clip.MODEL
    assert fetch_value(tmp_path / "store", "SELECT count(*) FROM patch_codes") == 0
