"""The refusal rate of text queries that describe people, and of those that describe objects, by language."""

import tomllib
from pathlib import Path

import typer

from benchmarks import data
from passerby import Refused
from passerby.services.embedding.siglip import Siglip
from passerby.services.guard.text_filter import validate_text_query


def main(verbose: bool = False) -> None:
    phrases_by_language = tomllib.loads(Path(__file__).with_name("phrases.toml").read_text("utf-8"))
    embedder = Siglip("cpu")
    for language, phrases_by_kind in phrases_by_language.items():
        for kind, phrases in phrases_by_kind.items():
            refused = []
            for phrase in phrases:
                try:
                    validate_text_query(phrase, embedder)
                except Refused:
                    refused.append(phrase)
            print(f"{language} {kind}: refused {data.format_fraction(len(refused), len(phrases))}")
            if verbose:
                print(
                    "  misclassified:", refused if kind == "objects" else sorted(set(phrases) - set(refused))
                )


if __name__ == "__main__":
    typer.run(main)
