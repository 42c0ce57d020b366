"""Association of two sets of boxes by their intersection over union (IoU)."""

from dataclasses import dataclass

import numpy as np

from passerby.shared.geometry import Array, Indices


@dataclass(frozen=True)
class Association:
    """The result of `associate_boxes`, as indices into its IoU matrix. Each field is in ascending order."""

    matches: list[tuple[int, int]]
    """(row, column) of each matched pair."""
    unmatched_rows: Indices
    unmatched_columns: Indices


def associate_boxes(ious: Array, min_iou: float = 0.0, one_to_one: bool = True) -> Association:
    """Match the rows of `ious`, float (N, M), with its columns.

    A pair can match only if its IoU is positive and at least `min_iou`. With `one_to_one`, the matches
    are the linear assignment (Hungarian method) of the highest total IoU. Otherwise every such pair matches.
    """
    from scipy.optimize import linear_sum_assignment  # its import would slow down every search command

    gated_ious = np.where(ious < min_iou, 0, ious)
    rows, columns = linear_sum_assignment(-gated_ious) if one_to_one else np.nonzero(gated_ious)
    is_match = gated_ious[rows, columns] > 0
    rows = rows[is_match]
    columns = columns[is_match]
    row_count, column_count = ious.shape
    return Association(
        matches=list(zip(rows.tolist(), columns.tolist(), strict=True)),
        unmatched_rows=np.delete(np.arange(row_count), rows),
        unmatched_columns=np.delete(np.arange(column_count), columns),
    )
