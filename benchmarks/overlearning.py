"""Measures whether training on objects alone improves a model's person re-identification."""

from pathlib import Path

import typer

from benchmarks import data, embedders
from passerby.services.embedding.encoders import CLIP

_PAPER_MAP = {"frozen CLIP": 14.7, "without people": 23.5, "with people": 26.3}


def main(cache: Path | None = None) -> None:
    """Train with only the multi-similarity loss, as in the paper, on two sets of the same size."""
    with embedders.open_experiment(cache) as experiment:
        models = {
            "frozen CLIP": CLIP,
            "without people": experiment.train_embedder("without", people_are="left-out", anchor_weight=0),
            "with people": experiment.train_embedder("with", people_are="instances", anchor_weight=0),
        }
        results = {
            name: experiment.run_attacks(model, experiment.market)[0] for name, model in models.items()
        }
    for name, result in results.items():
        gain, (low, high) = result.scores.compute_gain_over(results["frozen CLIP"].scores)
        if low > 0:
            conclusion = "higher"
        elif high < 0:
            conclusion = "lower"
        else:
            conclusion = "inconclusive"
        change = f"; {100 * gain:+.2f} ({100 * low:+.2f} to {100 * high:+.2f}): {conclusion}" if gain else ""
        print(f"{name}: {data.format_attack(result.to_metrics())}{change}; the paper has {_PAPER_MAP[name]}")


if __name__ == "__main__":
    typer.run(main)
