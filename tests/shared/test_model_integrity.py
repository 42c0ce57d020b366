import hashlib
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
from PIL import Image

from passerby import ModelError, audit
from passerby.services.embedding import encoders, stripes
from passerby.services.embedding.clip import MODEL as CLIP_MODEL
from passerby.services.embedding.siglip import Siglip
from passerby.services.optimization.settings import AttackerSettings
from passerby.services.perception.detectors import detr, owl_vit
from passerby.services.perception.segmentation import tile_segmenter
from passerby.shared.config.describer import DescriberSettings
from passerby.shared.config.perception import GroundingDinoSettings
from passerby.shared.config.settings import Settings
from passerby.shared.images import FILL_GREY
from passerby.shared.runtime import hub, model_cache, network
from scenes import WOMAN, create_background, paste_image, save_image

CONTENT = bytes(range(1, 201))


def zero_tail(path, byte_count=20):
    """Damage a file as a power cut does: its size and modification time stay."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(-byte_count, os.SEEK_END)
        file.write(bytes(byte_count))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSERBY_CACHE", str(tmp_path / "cache"))


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize("name", ["model.bin", "checksums.json"])
@pytest.mark.parametrize("damage", [zero_tail, Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_damaged_cache_entry_is_rebuilt_and_an_intact_one_is_not(name, damage):
    builds = []

    def build_model(directory):
        builds.append((directory / "model.bin").write_bytes(CONTENT))

    entry = model_cache.get_or_build("model", 1, build_model)
    model_cache.get_or_build("model", 1, build_model)
    assert len(builds) == 1
    damage(entry / name)
    assert (model_cache.get_or_build("model", 1, build_model) / "model.bin").read_bytes() == CONTENT
    assert len(builds) == 2


@pytest.mark.usefixtures("empty_cache")
def test_a_cache_entry_is_flushed_to_disk_before_it_is_renamed(monkeypatch):
    flushed = []
    monkeypatch.setattr(
        model_cache,
        "_sync_path",
        lambda path: flushed.append(path.relative_to(model_cache.get_cache_directory())),
    )
    entry = model_cache.get_or_build(
        "model", 1, lambda directory: (directory / "model.bin").write_bytes(CONTENT)
    )
    draft = Path(f"{entry.name}.draft")
    assert set(flushed) == {draft / "model.bin", draft / "checksums.json", draft, Path()}


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize(
    "blob_name", [hashlib.sha256(CONTENT).hexdigest(), hashlib.sha1(b"blob 200\0" + CONTENT).hexdigest()]
)
def test_a_damaged_file_in_the_hub_cache_is_downloaded_again(blob_name, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub/models--facebook--detr-resnet-50"
    blob = repository / "blobs" / blob_name
    link = repository / "snapshots" / hub.PINNED_REVISIONS[detr.MODEL] / "weights"
    for path in (blob, link):
        path.parent.mkdir(parents=True)
    blob.write_bytes(CONTENT)
    link.symlink_to(blob)
    requests, served = [], [CONTENT, b"wrong"]

    def download_file(model, name, **options):
        requests.append(options)
        blob.write_bytes(served.pop(0))
        return str(link)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    assert hub.fetch_file(detr.MODEL, "weights") == link
    assert requests == []
    zero_tail(blob)
    assert hub.fetch_file(detr.MODEL, "weights").read_bytes() == CONTENT
    assert requests == [{"revision": hub.PINNED_REVISIONS[detr.MODEL], "force_download": True}]
    zero_tail(blob)
    with pytest.raises(ModelError, match="does not match the hub's checksum"):
        hub.fetch_file(detr.MODEL, "weights")


def test_every_default_model_is_pinned():
    default_models = {
        hub.strip_scheme(CLIP_MODEL),
        Siglip.name,
        detr.MODEL,
        stripes.MODEL,
        encoders.PHRASE_MODEL,
        encoders.DINOV2.name,
        Settings().segmenter,
        DescriberSettings().model,
        AttackerSettings().backbone,
        GroundingDinoSettings().model,
        owl_vit.MODEL,
    }
    assert default_models == set(hub.PINNED_REVISIONS)


@pytest.mark.parametrize("store_format", ["1", "2"])
def test_the_pinned_embedder_is_the_one_that_released_stores_recorded(store_format, clip, tmp_path):
    fixture = Path(__file__).parents[1] / "storage/formats" / store_format / "catalogue.sqlite"
    with closing(sqlite3.connect(shutil.copy(fixture, tmp_path))) as connection:
        settings = dict(connection.execute("SELECT * FROM meta"))
    assert settings["fingerprint"] == clip.fingerprint


@pytest.fixture
def guard_specs(siglip):
    return {
        "detector": detr.get_model_spec(),
        "siglip-image": siglip.get_model_spec("image"),
        "siglip-text": siglip.get_model_spec("text"),
        "tile-segmenter": tile_segmenter.get_model_spec(Settings().segmenter),
    }


@pytest.mark.parametrize("name", ["detector", "siglip-image", "siglip-text", "tile-segmenter"])
def test_a_guard_model_that_computes_wrong_values_does_not_load(name, guard_specs, monkeypatch):
    spec = guard_specs[name]
    run = network.load_network(spec, "cpu")
    monkeypatch.setattr(
        network, "_load_openvino_network", lambda spec: lambda batch: run(np.zeros_like(batch))
    )
    with pytest.raises(ModelError, match=f"the {name} model fails its known-answer check"):
        network.load_network.__wrapped__(spec, "cpu")


def test_anonymize_publishes_nothing_with_a_detector_whose_damage_escapes_the_checksums(
    tmp_path, monkeypatch
):
    photo = save_image(tmp_path / "street.png", paste_image(create_background(), WOMAN, 60, 90))
    audit.anonymize(photo, out=tmp_path / "intact", treatment="box")
    assert (np.asarray(Image.open(tmp_path / "intact/files/street.png"))[120:330, 80:220] == FILL_GREY).all()
    get_entry = model_cache.get_or_build

    def get_damaged_entry(name, key, build):
        entry = get_entry(name, key, build)
        if name == "detector":
            entry = shutil.copytree(entry, tmp_path / "damaged")
            zero_tail(entry / "model.bin", byte_count=100_000)
        return entry

    monkeypatch.setattr(model_cache, "get_or_build", get_damaged_entry)
    monkeypatch.setattr(network, "load_network", network.load_network.__wrapped__)
    with pytest.raises(ModelError, match="the detector model fails its known-answer check"):
        audit.anonymize(photo, out=tmp_path / "out", treatment="box")
    assert not list((tmp_path / "out").glob("files/*"))
