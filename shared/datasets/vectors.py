"""Reads labelled vectors from a NumPy `.npz` file, for auditing a model that passerby cannot load."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from passerby.shared.datasets import table
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.datasets.people import mark_distractors, parse_market_name, read_people
from passerby.shared.datasets.samples import JUNK_IDENTITY, ROLES, Sample, SkippedInput, pair_paths
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import Array, Vectors
from passerby.shared.media.files import PathValidator

_MAX_UNPACKED_BYTES = 2**31
_LABEL_KEYS = ("identities", "cameras", "roles", "files")
_LAYOUT = '"vectors" (N, D), and "identities" or "files" with N entries each'


def read_vectors(
    file: Path, people: Path | None, path_validator: PathValidator
) -> tuple[list[Sample], Vectors, list[SkippedInput]]:
    """Return the usable samples of `file`, their vectors, and the rows that were skipped.

    Labels come from the arrays "identities", "cameras" and "roles", or else from the samples of the dataset
    `people` that match the array "files".
    """
    vectors, columns = _load_arrays(file)
    names = list(columns.get("files", [f"row {row}" for row in range(len(vectors))]))
    if "identities" in columns:
        samples = _build_samples(names, columns)
    elif people and "files" in columns:
        dataset_samples = read_people(people, path_validator).samples
        pairs = pair_paths([Path(name) for name in names], [sample.path for sample in dataset_samples])
        samples = {row: dataset_samples[dataset_row] for row, dataset_row in pairs.items()}
    else:
        raise BadInputError(
            f'{file} has no labels: add "identities", or add "files" and name their dataset with --people'
        )
    is_valid = np.asarray(np.isfinite(vectors).all(1) & vectors.any(1))
    usable_rows, problems = [], []
    for row, name in enumerate(names):
        market_labels = parse_market_name(Path(name))
        if market_labels and market_labels[0] == JUNK_IDENTITY:
            continue
        if not is_valid[row]:
            problems.append(SkippedInput(str(name), "its vector is zero or not a number"))
        elif row not in samples:
            problems.append(SkippedInput(str(name), "it has no label"))
        else:
            usable_rows.append(row)
    if not usable_rows:
        cause = ": ".join(problems[0]) if problems else "all are marked as junk"
        raise BadInputError(f"no vector in {file} can be used: {cause}")
    return [samples[row] for row in usable_rows], vectors[usable_rows], problems


def _load_arrays(file: Path) -> tuple[Vectors, dict[str, Array]]:
    """Return the vectors of `file`, and each label array that it has, as (N,) strings."""
    try:
        with convert_file_errors(), zipfile.ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise BadInputError(f"it unpacks to more than {_MAX_UNPACKED_BYTES // 2**30} GiB")
        with convert_file_errors(), np.load(file) as arrays:
            vectors = arrays["vectors"].astype(np.float32)
            columns = {key: arrays[key].astype(str) for key in _LABEL_KEYS if key in arrays}
    except BadInputError as error:
        raise BadInputError(f"{file} is not an .npz file of {_LAYOUT}: {error}") from error
    shapes = {key: column.shape for key, column in columns.items()}
    if vectors.ndim != 2 or not vectors.size or any(shape != (len(vectors),) for shape in shapes.values()):
        raise BadInputError(
            f"{file} must hold {_LAYOUT}, but has vectors {vectors.shape} and labels {shapes}"
        )
    return vectors, columns


def _build_samples(names: Sequence[str], columns: dict[str, Array]) -> dict[int, Sample]:
    """Return a sample for each row of `columns` that has an identity, by row index."""
    blank_column = [""] * len(names)
    cameras = columns.get("cameras", blank_column)
    roles = columns.get("roles", blank_column)
    samples = {}
    for row, name in enumerate(names):
        identity = table.normalize_label(columns["identities"][row])
        if identity:
            samples[row] = Sample(
                Path(name),
                "" if identity == JUNK_IDENTITY else identity,
                table.normalize_label(cameras[row]),
                ROLES.get(roles[row].lower(), ""),
            )
    if "0000" in columns["identities"]:  # Market-1501's label for distractors
        return dict(zip(samples, mark_distractors(list(samples.values())), strict=True))
    return samples
