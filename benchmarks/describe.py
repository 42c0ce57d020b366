"""The validity, re-identification accuracy and cost of SmolVLM's scene graphs of Market-1501 crops."""

import json
import tempfile
import time
from pathlib import Path

import typer

from benchmarks import data
from passerby import audit
from passerby.descriptions import describe
from passerby.services.scene_graph.graph import SceneGraph
from passerby.services.scene_graph.graph_files import read_graphs

_IMAGES_PER_IDENTITY = 4


def audit_graphs(name: str, graphs: dict[str, SceneGraph | None], directory: Path) -> None:
    """Audit `graphs`, keyed by file name, and print the first attack's result under `name`.

    With 16 people or more, each half is scored by a metric that was learned on the other.
    """
    lines = [
        json.dumps({"file": file, "graph": json.loads(graph.to_json())})
        for file, graph in graphs.items()
        if graph
    ]
    path = directory / "graphs.jsonl"
    path.write_text("\n".join(lines))
    attack = audit.graphs(train=path, query=path, gallery=path, out=directory, minutes=0)["attacks"][0]
    print(f"  {name}, {len(graphs)} crops: {data.format_attack(attack)}", flush=True)


def main(questions: int = 100, graph: int = 40) -> None:
    """Each option is the number of crops to describe in that style."""
    molmo = {
        entry.sample.path.name: entry.graph
        for entry in read_graphs(data.get_graphs_path("market-query.molmo"))
    }
    with tempfile.TemporaryDirectory() as directory:
        for style, count in (("questions", questions), ("graph", graph)):
            crops = data.sample_market_people("query", count // _IMAGES_PER_IDENTITY, _IMAGES_PER_IDENTITY)
            start_time = time.perf_counter()
            graphs = {Path(result.file).name: result.graph for result in describe(crops, style=style)}
            seconds = (time.perf_counter() - start_time) / len(crops)
            print(f"{style}: {sum(map(bool, graphs.values()))} valid of {len(crops)}, {seconds:.1f} s a crop")
            for size in dict.fromkeys([count, min(count, graph)]):
                subset = dict(list(graphs.items())[:size])
                audit_graphs("SmolVLM", subset, Path(directory))
                audit_graphs("Molmo-7B", {name: molmo[name] for name in subset}, Path(directory))


if __name__ == "__main__":
    typer.run(main)
