"""Frozen CLIP on Market-1501, under the protocol variants that may explain the overlearning paper's 14.7."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from benchmarks import data, embedders
from passerby.services.audit.protocol import EvaluationProtocol
from passerby.services.audit.results import evaluate_vectors
from passerby.services.embedding.encoders import CLIP, ImageModel
from passerby.services.perception.segmentation.sam import Segmenter
from passerby.shared.datasets.crops import Crops
from passerby.shared.datasets.samples import sample_identities
from passerby.shared.runtime.network import choose_device

_SAMPLE_SIZE = 196
_CELL_SIZE = (73, 146)


def main(cache: Path | None = None) -> None:
    with embedders.open_experiment(cache) as experiment:

        def print_result(name: str, crops: Crops, model: ImageModel = CLIP) -> None:
            protocol = EvaluationProtocol.from_samples(crops.samples)
            vectors = experiment.context.embed_images(model, crops.images)
            result = evaluate_vectors(
                "", "", protocol, [vectors[protocol.full_trial.test]], [protocol.full_trial]
            )
            print(f"{name}: {data.format_attack(result.to_metrics())}", flush=True)

        market = experiment.market
        print_result("the standard protocol", market)
        without_cameras = replace(market, samples=[replace(sample, camera="") for sample in market.samples])
        print_result("matches from the query's camera count", without_cameras)
        labelled_rows = [row for row, sample in enumerate(market.samples) if sample.identity]
        print_result("and there are no distractors", without_cameras[labelled_rows])

        samples_by_row = sample_identities(market.samples, _SAMPLE_SIZE)
        subset = Crops(list(samples_by_row.values()), market[list(samples_by_row)].images)
        print_result(f"a sample of {len(subset)}", subset)
        print_result("at 224 pixels", subset, ImageModel(CLIP.name, (224, 224)))
        boxes = [np.array([[6.0, 2, 58, 126]])] * len(subset)
        segmenter = Segmenter(experiment.context.settings.segmenter, choose_device("auto"))
        masks = segmenter.segment_packed_images(subset.images, boxes, _CELL_SIZE)
        masked_images = [image * mask[..., None] for image, (mask,) in zip(subset.images, masks, strict=True)]
        print_result("masked by SAM", replace(subset, images=masked_images))


if __name__ == "__main__":
    typer.run(main)
