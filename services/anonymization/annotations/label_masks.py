"""Label masks: PNG files whose pixels are class or instance numbers."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import measure

from passerby.services.anonymization.annotations.references import ImageIndex, OutputNames, SidecarFile
from passerby.shared.errors import BadInputError

_MASK_DIRECTORY = re.compile(
    r".*masks?|labels?|annotations?|gt|gtfine|ground_?truth|segmentation(s|class|object)?|panoptic.*", re.I
)
_MASK_STEM = re.compile(r"(.+)[-_.](mask|label|labelids|seg|gt)", re.I)
_MAX_COMPONENT_COUNT = 1000
_MIN_MEAN_COMPONENT_PIXELS = 100
"""A component is a connected area of one value. In a photo, nearly every pixel is a component of its own."""


@dataclass(frozen=True)
class LabelMaskFile(SidecarFile):
    def render_content(self, names: OutputNames) -> bytes:
        mask = _read_mask(self.path)
        if mask is None:
            raise BadInputError("the file changed while it was read, and is no longer a label mask")
        buffer = io.BytesIO()
        mask.save(buffer, "PNG")
        return buffer.getvalue()


def has_mask_name(path: Path, root: Path) -> bool:
    """Return whether `path` is a PNG whose name, or a directory between it and `root`, suggests a mask."""
    directories = path.relative_to(root).parent.parts
    is_named_so = _MASK_STEM.fullmatch(path.stem) or any(map(_MASK_DIRECTORY.fullmatch, directories))
    return path.suffix.lower() == ".png" and bool(is_named_so)


def read_mask_file(path: Path, index: ImageIndex) -> LabelMaskFile | None:
    """Return the mask at `path`, or None unless it belongs to an image and its pixels are labels."""
    suffixed = _MASK_STEM.fullmatch(path.stem)
    for stem in (path.stem, suffixed[1]) if suffixed else (path.stem,):
        if image := index.find_by_stem(stem, path):
            return LabelMaskFile(path, {stem: image}) if _read_mask(path) else None
    return None


def _read_mask(path: Path) -> Image.Image | None:
    """Return the pixels and palette of the PNG `path`, without its tags, or None if it may be a photo."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            mask = image.copy()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    channels = np.atleast_3d(np.asarray(mask)).astype(np.int64)
    values = channels @ 256 ** np.arange(channels.shape[2])
    _, component_count = measure.label(values, background=-1, return_num=True)
    if component_count > min(_MAX_COMPONENT_COUNT, values.size / _MIN_MEAN_COMPONENT_PIXELS):
        return None
    mask.info = {}
    return mask
