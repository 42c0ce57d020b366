"""Fuzzes the graph parser with mutated real graphs. It must return a valid graph or raise `GraphError`."""

import random
import time

import typer

from benchmarks import data
from passerby.services.scene_graph import repair, traits
from passerby.shared.datasets.table import read_table

_FUZZ_TOKENS = [
    *"{}[]\",:\\'`\n\0/*#()",
    "\ud800",
    "\\u",
    "null",
    "true",
    "1e999",
    "9" * 5000,
    "```json",
    '"id":',
    '"target":',
    "é",
]


def create_mutated_text(texts: list[str], generator: random.Random) -> str:
    """Return one of `texts` with random spans deleted, repeated or replaced."""
    text = generator.choice(texts)
    for _ in range(generator.choice([1, 2, 4, 8, 32])):
        start = generator.randrange(len(text) + 1)
        end = min(start + generator.choice([0, 1, 1, 8, 200]), len(text))
        other_text = generator.choice(texts)
        token = generator.choice(_FUZZ_TOKENS)
        other_span = other_text[generator.randrange(len(other_text)) :][:80]
        replacement = generator.choice(["", token, text[start:end], other_span])
        repeat_count = generator.choice([1] * 30 + [2, 30, 1000])
        text = text[:start] + replacement * repeat_count + text[end:]
    return text[: repair.MAX_TEXT_LENGTH + 10]


def check_parser(text: str) -> None:
    """Parse `text`, and raise an error if the graph is inconsistent or cannot be used."""
    graph = repair.parse_graph(text)
    node_ids = [node.id for node in graph.nodes]
    if len(set(node_ids)) < len(node_ids):
        raise ValueError(f"node_ids={node_ids} contains duplicates")
    for edge in graph.edges:
        if edge.source not in node_ids or edge.target not in node_ids:
            raise ValueError(f"edge={edge} refers to a node that is not in node_ids={node_ids}")
    traits.extract_attributes(graph)
    graph.to_json().encode()


def main(minutes: float = 10, seed: int = 0) -> None:
    """`--minutes` is CPU time."""
    tables = (
        read_table(data.get_graphs_path(f"market-query.{model}"), ["graph"])
        for model in ("molmo", "internvl")
    )
    texts = [row.get_cell("graph") for table in tables for row in table.rows if row.get_cell("graph")]
    generator = random.Random(seed)
    input_count = 0
    graph_count = 0
    max_seconds = 0.0
    while time.process_time() < 60 * minutes:
        start_time = time.process_time()
        text = create_mutated_text(texts, generator)
        try:
            check_parser(text)
            graph_count += 1
        except repair.GraphError:
            pass
        except Exception as error:
            raise SystemExit(f"input {input_count} raised {error!r}: {text[:2000]!a}") from error
        input_count += 1
        max_seconds = max(max_seconds, time.process_time() - start_time)
    parsed = data.format_fraction(graph_count, input_count)
    print(f"no crash; graphs from {parsed} inputs; the slowest took {max_seconds:.2f} s")


if __name__ == "__main__":
    typer.run(main)
