"""Model files, from a local directory or from the hub's cache, where they are verified on use."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from passerby.shared.errors import ModelError
from passerby.shared.runtime import model_cache

PINNED_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam-vit-base": "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "IDEA-Research/grounding-dino-tiny": "a2bb814dd30d776dcf7e30523b00659f4f141c71",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vit_base_patch16_clip_224.openai": "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
}
"""The hub commit of each default model. Stores record CLIP's SHA-256, so its weights must never change."""

_NON_CODE_PATTERNS = ["*.json", "*.jinja", "*.model", "*.safetensors", "*.txt"]

log = logging.getLogger(__name__)


def strip_scheme(model: str) -> str:
    """Return `model` without the "hf-hub:" or "local-dir:" prefix of open_clip."""
    return model.removeprefix("hf-hub:").removeprefix("local-dir:")


def fetch_file(model: str, name: str) -> Path:
    """Return the file `name` of `model`, a directory or a hub name. Download it if missing or damaged."""
    if (Path(model) / name).is_file():
        return (Path(model) / name).absolute()
    if Path(model).is_dir():
        raise ModelError(f"the directory {model} has no {name}")
    return _fetch_verified_file(model, name, PINNED_REVISIONS.get(model))


def is_cached(model: str, name: str) -> bool:
    """Return whether the file `name` of `model` is on this machine."""
    import huggingface_hub

    if Path(model).is_dir():
        return (Path(model) / name).is_file()
    with suppress(ValueError):  # not a name that the hub allows
        path = huggingface_hub.try_to_load_from_cache(model, name, revision=PINNED_REVISIONS.get(model))
        return isinstance(path, str)
    return False


def fetch_snapshot(model: str) -> Path:
    """Return the directory of a `model` that has many files. Missing or damaged ones are downloaded."""
    if Path(model).is_dir():
        return Path(model).absolute()
    import huggingface_hub.constants

    revision = PINNED_REVISIONS.get(model)

    def write_listing(entry: Path) -> None:
        with _translate_download_errors(f"the model {model}"):
            root = Path(
                huggingface_hub.snapshot_download(model, revision=revision, allow_patterns=_NON_CODE_PATTERNS)
            )
        names = [file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file()]
        (entry / "listing.json").write_text(json.dumps({"directory": str(root), "names": names}))

    key = (model, revision, huggingface_hub.constants.HF_HUB_CACHE)
    entry = model_cache.get_or_build("snapshot", key, write_listing)
    listing = json.loads((entry / "listing.json").read_text())
    directory = Path(listing["directory"])
    if not directory.exists():  # the hub's cache was emptied
        shutil.rmtree(entry, ignore_errors=True)
        return fetch_snapshot(model)
    for name in listing["names"]:
        _fetch_verified_file(model, name, revision=directory.name)
    return directory


def get_weights_mtimes(model: str) -> object:
    """Return a value that changes whenever the weights in the local directory `model` do."""
    return sorted(
        (file.name, file.stat().st_mtime_ns) for file in Path(strip_scheme(model)).glob("*.safetensors")
    )


def _fetch_verified_file(model: str, name: str, revision: str | None) -> Path:
    import huggingface_hub

    description = f"{name} of the model {model}"
    with _translate_download_errors(description):
        cached_path = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
        if not isinstance(cached_path, str):
            cached_path = huggingface_hub.hf_hub_download(model, name, revision=revision)
    path = Path(cached_path)
    if _matches_hub_digest(path):
        return path
    log.warning("The cached file %s is damaged, and is being downloaded again.", path)
    with _translate_download_errors(f"{description} to replace the damaged {path}"):
        path = Path(huggingface_hub.hf_hub_download(model, name, revision=revision, force_download=True))
    if not _matches_hub_digest(path):
        raise ModelError(f"{description} does not match the hub's checksum after a second download: {path}")
    return path


def _matches_hub_digest(path: Path) -> bool:
    """Check a file in the hub's cache against the name of the blob that it links to.

    That name is the SHA-256 of a large file, and the Git object id of a small one. Where the file system has
    no symbolic links there is no such name, and the file passes.
    """
    blob_name = path.readlink().name if path.is_symlink() else ""
    if re.fullmatch(r"[0-9a-f]{64}", blob_name):
        return model_cache.compute_fingerprint(path) == blob_name
    if re.fullmatch(r"[0-9a-f]{40}", blob_name):
        content = path.read_bytes()
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == blob_name
    return True


@contextmanager
def _translate_download_errors(description: str) -> Iterator[None]:
    """Raise `ModelError` for any failure of a download."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"cannot download {description}: {cause}") from error
