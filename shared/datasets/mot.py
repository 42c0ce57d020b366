"""Reads MOTChallenge ground truth: boxes by frame, for a video or a directory of frames."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from passerby.shared.datasets import table
from passerby.shared.datasets.boxes import EmptyBoxError, find_box_keys, parse_box
from passerby.shared.datasets.columns import LABEL_ALIASES, Aliases, parse_header
from passerby.shared.datasets.samples import FROM_TRACKS, Dataset, Sample, SkippedInput
from passerby.shared.datasets.table import Row, Table, TableError
from passerby.shared.errors import BadInputError

LAYOUT = "MOT ground truth"
_TITLES = ("frame", "id", "left", "top", "width", "height")
_ALIASES: Aliases = {
    **LABEL_ALIASES,
    "identity": (*LABEL_ALIASES["identity"], "track id", "track"),
    "flag": ("flag", "conf", "confidence"),
    "class": ("class", "class id"),
}
_MOT16_CELL_COUNT = 9
_MAX_CELL_COUNT = 10
_DATA_LINE = re.compile(r'[\s"]*\d[\d.]*[\s",;|]+[-+]?\d')
"""Distinguishes the first data row from a title or a `sep=;` line."""


def read_mot_sequences(dataset: Dataset, paths: list[Path], photos: list[Path], videos: list[Path]) -> bool:
    """Add the boxes of every `gt.txt` among `paths` to `dataset`. Return False if there is none."""
    label_files = [file for file in paths if file.name == "gt.txt"]
    for label_file in label_files:
        _read_sequence(dataset, label_file, photos, videos)
    if label_files:
        dataset.layout = LAYOUT
        dataset.notes.append(FROM_TRACKS)
    return bool(label_files)


def get_sequence_directory(label_file: Path) -> Path:
    """Return the directory of the sequence of `label_file`, which may lie in its subdirectory gt/."""
    return label_file.parents[1] if label_file.parent.name == "gt" else label_file.parent


def _read_sequence(dataset: Dataset, label_file: Path, photos: list[Path], videos: list[Path]) -> None:
    """Add the people in `label_file` to `dataset`, as samples of its numbered frames or of its one video."""
    directory = get_sequence_directory(label_file)
    frames = {
        int(photo.stem): photo
        for photo in photos
        if photo.is_relative_to(directory) and photo.stem.isdecimal()
    }
    sequence_videos = [video for video in videos if video.parent == directory]
    if not frames and len(sequence_videos) != 1:
        raise BadInputError(f"{directory} needs numbered frames or exactly one video beside its gt.txt")
    ground_truth = _read_ground_truth(label_file)
    box_keys = find_box_keys(ground_truth)
    if not box_keys:
        raise TableError(f"{label_file} has no box columns: use {', '.join(_TITLES)}")
    if not ground_truth.rows:
        dataset.record_skipped(label_file, "it has no rows")
    cell_counts = Counter(len(row.values) for row in ground_truth.rows)
    entries = []
    for row in ground_truth.rows:
        path = None
        try:
            frame = row.parse_integer("frame", minimum=1)
            path = frames.get(frame) if frames else sequence_videos[0]
            _check_cell_count(row, cell_counts)
            if _is_person(row):
                entries.append((frame, row.parse_number("identity"), parse_box(row, box_keys)))
        except TableError as error:
            location = f"{dataset.get_relative_name(label_file)}, line {row.line_number}"
            dataset.problems.append(SkippedInput(location, str(error)))
            if path and not isinstance(error, EmptyBoxError):
                dataset.box_errors.setdefault(path, str(error))
    for frame, track_id, box in sorted(entries):
        identity = f"{dataset.get_relative_name(directory)} {track_id:.15g}"
        if not frames:
            dataset.samples.append(Sample(sequence_videos[0], identity, box=box, frame=frame - 1))
        elif frame in frames:
            dataset.samples.append(Sample(frames[frame], identity, box=box))
        else:
            dataset.record_skipped(label_file, f"frame {frame} is missing")


def _read_ground_truth(path: Path) -> Table:
    """Read `path` by its header if it has one, and otherwise in MOTChallenge's column order."""
    with suppress(table.NoHeaderError):
        return table.read_table(path, ["frame", "identity"], _ALIASES)
    lines = table.read_text(path).splitlines()
    first_index = next((index for index, line in enumerate(lines) if _DATA_LINE.match(line)), None)
    if first_index is None:
        if any(line.strip() for line in lines):
            raise TableError(f"{path} has no line of the form {', '.join(_TITLES)}")
        return Table(path, ",", parse_header(_TITLES, _ALIASES))
    delimiter = next((delimiter for delimiter in ";\t|," if delimiter in lines[first_index]), " ")
    ground_truth = Table(path, delimiter, parse_header([*_TITLES, "flag", "class"], _ALIASES))
    for line_number, values in table.read_records(path, lines, delimiter, first_index):
        while not values[-1]:
            values.pop()
        ground_truth.add_row(line_number, values)
    return ground_truth


def _check_cell_count(row: Row, cell_counts: Counter[int]) -> None:
    """Raise if `row` is longer than most rows, as when an unquoted comma has split a number."""
    usual_count = max(cell_counts, key=lambda count: (cell_counts[count], -count))
    max_count = min(usual_count, _MAX_CELL_COUNT)
    if row.table.delimiter == "," and len(row.values) > max_count >= len(_TITLES):
        raise row.make_error(
            f"the row has {len(row.values)} cells instead of {max_count}: write numbers without commas"
        )


def _is_person(row: Row) -> bool:
    """MOT16 adds a class: 1 is a pedestrian. It flags riders (2) and people at rest (7) to be ignored."""
    has_class = bool(row.get_cell("class")) and len(row.values) == _MOT16_CELL_COUNT
    class_id = row.parse_number("class") if has_class else 1
    is_ignored = bool(row.get_cell("flag")) and row.parse_number("flag") == 0
    return class_id in (2, 7) or (class_id in (-1, 1) and not is_ignored)
