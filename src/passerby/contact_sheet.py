"""Thumbnail files, and contact sheets: PNG grids of captioned thumbnails."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from passerby.shared.outputs import OutputDirectory

_CELL_WIDTH_PIXELS = 144
_CAPTION_HEIGHT_PIXELS = 26
_CELL_HEIGHT_PIXELS = _CELL_WIDTH_PIXELS + _CAPTION_HEIGHT_PIXELS
_MARGIN_PIXELS = 2
_COLUMN_COUNT = 10
_THUMBNAILS_PER_SHEET = 100
FIRST_SHEET_NAME = "sheet-1.png"
SHEET_PATTERN = r"sheet-\d+\.png"

Thumbnail = tuple[str, str, bytes]
"""A view id, a caption and a JPEG."""


def write_thumbnails(output_directory: Path, thumbnails: Iterable[Thumbnail]) -> None:
    """Write `thumbnails` and their contact sheets, and remove surplus sheets from an earlier call."""
    files = generate_thumbnail_files(thumbnails)
    OutputDirectory(output_directory).write_files(files, stale_pattern=SHEET_PATTERN)


def generate_thumbnail_files(thumbnails: Iterable[Thumbnail]) -> Iterator[tuple[str, bytes]]:
    """Yield (file name, content): VIEW_ID.jpg for each of `thumbnails`, and sheet-N.png for each 100."""
    remaining = iter(thumbnails)
    sheet_numbers = count(1)
    while batch := list(islice(remaining, _THUMBNAILS_PER_SHEET)):
        for view_id, _, jpeg in batch:
            yield f"{view_id}.jpg", jpeg
        png = io.BytesIO()
        _render_sheet(batch).save(png, "PNG")
        yield f"sheet-{next(sheet_numbers)}.png", png.getvalue()


def is_contact_sheet(file: Path) -> bool:
    """Return whether `file` is a PNG with the cell grid and the white cell margins of a contact sheet."""
    if not file.is_file():
        return False
    try:
        with Image.open(file, formats=["PNG"]) as image:
            if image.mode != "RGB" or image.info:
                return False
            if image.width % _CELL_WIDTH_PIXELS or image.height % _CELL_HEIGHT_PIXELS:
                return False
            row_tops = range(0, image.height, _CELL_HEIGHT_PIXELS)
            margins = [image.crop((0, top, image.width, top + _MARGIN_PIXELS)) for top in row_tops]
            return not _is_white(image) and all(map(_is_white, margins))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def _is_white(image: Image.Image) -> bool:
    return image.convert("L").getextrema() == (255, 255)


def _render_sheet(thumbnails: Sequence[Thumbnail]) -> Image.Image:
    """Return one contact sheet with `thumbnails` in row-major order."""
    row_count = (len(thumbnails) - 1) // _COLUMN_COUNT + 1
    column_count = min(len(thumbnails), _COLUMN_COUNT)
    sheet = Image.new("RGB", (column_count * _CELL_WIDTH_PIXELS, row_count * _CELL_HEIGHT_PIXELS), "white")
    for index, thumbnail in enumerate(thumbnails):
        row, column = divmod(index, _COLUMN_COUNT)
        sheet.paste(_render_cell(thumbnail), (column * _CELL_WIDTH_PIXELS, row * _CELL_HEIGHT_PIXELS))
    return sheet


def _render_cell(thumbnail: Thumbnail) -> Image.Image:
    """Return one cell of a sheet: the image of `thumbnail`, above its caption and view id."""
    view_id, caption, jpeg = thumbnail
    image_side = _CELL_WIDTH_PIXELS - 2 * _MARGIN_PIXELS
    image = ImageOps.pad(Image.open(io.BytesIO(jpeg)), (image_side, image_side), color="white")
    cell = Image.new("RGB", (_CELL_WIDTH_PIXELS, _CELL_HEIGHT_PIXELS), "white")
    cell.paste(image, (_MARGIN_PIXELS, _MARGIN_PIXELS))
    text_origin = (_MARGIN_PIXELS, _MARGIN_PIXELS + image_side)
    ImageDraw.Draw(cell).text(text_origin, f"{caption}\n{view_id}", fill="black", spacing=1)
    return cell
