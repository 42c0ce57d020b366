"""Reads files of scene graphs: cRID's CSV, and the JSON Lines that `passerby describe` prints."""

import json
from dataclasses import dataclass
from pathlib import Path

from passerby.services.scene_graph import repair
from passerby.services.scene_graph.graph import SceneGraph
from passerby.shared.datasets import table
from passerby.shared.datasets.people import parse_market_name
from passerby.shared.datasets.samples import Sample
from passerby.shared.errors import BadInputError


@dataclass(frozen=True)
class GraphRecord:
    """One row of a graph file. If `graph` is None, `problem` says why."""

    sample: Sample
    """Its identity is "-1" for a junk image, and empty if the file gives none."""
    graph: SceneGraph | None
    text: str
    """The model's raw output if it did not parse, otherwise empty."""
    problem: str = ""


def read_graphs(path: Path) -> list[GraphRecord]:
    """Return the records of the CSV or JSON Lines file `path`.

    Identity and camera come from their columns, otherwise from a Market-1501 file name. Without either, the
    identity is the name of the image's directory.
    """
    if {".jsonl", ".json"} & set(path.suffixes):
        lines = table.read_text(path).split("\n")
        rows = [_parse_json_line(path, number, line) for number, line in enumerate(lines, 1) if line.strip()]
    else:
        rows = [_get_cells(row) for row in table.read_table(path, ["file", "graph"]).rows]
    if not rows:
        raise BadInputError(f"{path} holds no graphs")
    return [_build_record(row) for row in rows]


def _get_cells(row: table.Row) -> dict[str, str]:
    """Validate the CSV `row`, and return its cells by column key."""
    row.check_cell_count()
    if not row.get_cell("file"):
        raise row.make_error(f"{row.format_cell('file')} is empty")
    keys = row.table.columns_by_key
    return {key: row.parse_label(key) if key in {"identity", "camera"} else row.get_cell(key) for key in keys}


def _parse_json_line(path: Path, line_number: int, line: str) -> dict[str, str]:
    """Return the fields of `line` in the form of `_get_cells`. An error names `path` and `line_number`."""
    try:
        record = json.loads(line)
        labels = {key: str(record[key]) for key in ("identity", "camera") if record.get(key) is not None}
        return {"file": str(record["file"]), "graph": json.dumps(record["graph"]), **labels}
    except (ValueError, KeyError, AttributeError, RecursionError) as error:
        raise BadInputError(
            f'{path}, line {line_number}, is not a JSON object with "file" and "graph"'
        ) from error


def _build_record(row: dict[str, str]) -> GraphRecord:
    """Return the record for `row`, with its graph parsed if possible."""
    path = Path(row["file"].replace("\\", "/"))
    identity, camera = parse_market_name(path) or (path.parent.name, "")
    sample = Sample(
        path,
        table.normalize_label(row.get("identity", identity)),
        table.normalize_label(row.get("camera", camera)),
    )
    # In cRID's files, "fixed graph" holds the authors' repaired graph, or "nan" if there is none.
    for text in (row.get("fixed graph", ""), row["graph"]):
        try:
            return GraphRecord(sample, repair.parse_graph(text), "")
        except repair.GraphError as error:
            problem = str(error)
    return GraphRecord(sample, None, row["graph"], problem)
