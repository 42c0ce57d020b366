"""Controls for the audit: shuffled identities (negative) and an injected attribute (positive)."""

import csv
import json
import random
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import data
from passerby import audit
from passerby.services.scene_graph.graph_files import read_graphs

_INJECTED_ATTRIBUTES = {"a garment": "orange scarf", "an item outside the lexicon": "carrying a cello"}


def audit_shuffled_identities(directory: Path) -> None:
    """Audit Market-1501's query images and graphs with shuffled identities, which must score at chance."""
    paths = data.list_market_images("query")[:1200]
    identities = [path.name[:4] for path in paths]
    random.Random(0).shuffle(identities)
    labels_path = directory / "labels.csv"
    with labels_path.open("w", newline="") as file:
        rows = ([path, identity, path.name[6]] for path, identity in zip(paths, identities, strict=True))
        csv.writer(file).writerows([["file", "identity", "camera"], *rows])
    report = audit.dataset(
        labels_path, graphs=data.get_graphs_path("market-query.molmo"), out=directory, minutes=0
    )
    print(f"shuffled: {report['verdict']['headline']}")
    for attack in report["attacks"]:
        print(f"  {attack['name']}: {data.format_attack(attack)}")


def audit_injected_attribute(directory: Path, kind: str, identity_step: int) -> None:
    """Add the attribute of `kind` to one in `identity_step` people, and print its rank in the audit."""
    attribute = _INJECTED_ATTRIBUTES[kind]
    entries = read_graphs(data.get_graphs_path("market-query.molmo"))
    identities = sorted({entry.sample.identity for entry in entries})[::identity_step]
    lines = []
    for entry in entries:
        graph = entry.graph
        if graph and entry.sample.identity in identities:
            person = replace(graph.nodes[0], attributes=(*graph.nodes[0].attributes, attribute))
            graph = replace(graph, nodes=(person, *graph.nodes[1:]))
        lines.append(
            json.dumps({"file": entry.sample.path.name, "graph": graph and json.loads(graph.to_json())})
        )
    path = directory / "injected.jsonl"
    path.write_text("\n".join(lines))
    ranking = audit.graphs(train=path, query=path, gallery=path, out=directory, minutes=0)["attributes"]
    index = [row["name"] for row in ranking].index(attribute)
    best_other = ranking[1 if index == 0 else 0]
    print(
        f"{kind}, injected for {len(identities)} of 750 people: rank {index + 1}, "
        f"{100 * ranking[index]['drop']:.1f} points; {best_other['name']} {100 * best_other['drop']:.1f}",
        flush=True,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        audit_shuffled_identities(Path(directory))
        for kind in _INJECTED_ATTRIBUTES:
            for identity_step in (4, 10, 30):
                audit_injected_attribute(Path(directory), kind, identity_step)


if __name__ == "__main__":
    main()
