"""Re-identification risk after each treatment and after deface, on Market-1501. Requires deface."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import typer

from benchmarks import data
from benchmarks.stock import StockPipeline
from passerby import audit
from passerby.services.anonymization import treatment_evaluation
from passerby.services.anonymization.cached_detector import CachedDetector
from passerby.services.anonymization.treatments import compute_changed_fraction
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.report.verdict import compute_risk
from passerby.services.audit.results import select_strongest
from passerby.shared import geometry
from passerby.shared.config.settings import Settings
from passerby.shared.datasets.crops import Crops
from passerby.shared.datasets.people import read_people
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.images import RgbImage
from passerby.shared.media.photo import read_photo
from passerby.shared.result_cache import open_job_cache


def apply_deface(images: list[RgbImage]) -> list[RgbImage]:
    """Return copies of `images` treated with deface's defaults: CenterFace at 0.2, and a blurred ellipse."""
    from deface.centerface import CenterFace
    from deface.deface import anonymize_frame

    face_detector = CenterFace()
    treated_images = [image.copy() for image in images]
    for image in treated_images:
        anonymize_frame(face_detector(image, threshold=0.2)[0], image, 1.3, "blur", True, False, None, 20)
    return treated_images


def evaluate_deface(context: JobContext, crops: Crops) -> dict[str, Any]:
    """Return the results of deface on `crops`, with the keys of a treatment in an anonymization report."""
    treated_images = apply_deface(crops.images)
    results = treatment_evaluation.attack_crops(context, Crops(crops.samples, treated_images)).results
    detector = CachedDetector(context, ["people"], ())
    pairs = list(zip(crops.images, treated_images, strict=True))
    sampled_pairs = sample_evenly(pairs, treatment_evaluation.choose_sample_size(len(pairs), True))
    redetected_count, person_count = np.sum(
        [detector.count_redetected_people(*pair) for pair in sampled_pairs], 0
    )
    strongest = select_strongest(results)
    return {
        "label": "deface",
        "map": strongest.scores.map,
        "map_interval": strongest.interval,
        "chance": strongest.scores.chance,
        "risk": compute_risk(results),
        "pixels_changed": np.mean([compute_changed_fraction(*pair) for pair in pairs]),
        "people_still_found": redetected_count / person_count,
        "pixels_saved": None,
    }


def main(out: Path, people: int = 200, cache: Path | None = None, stock: int = 60) -> None:
    """`--stock` is the number of images on which stock DETR also runs, before and after the treatment."""
    with tempfile.TemporaryDirectory() as scratch:
        cache_directory = cache or Path(scratch) / "cache"
        paths = data.sample_market_people("bounding_box_test", people, 4)
        directory = data.create_link_directory(Path(scratch) / "market", paths)
        report = audit.anonymize(directory, out=out, cache=cache_directory)
        samples = read_people(directory).samples
        images = [read_photo(sample.path).image for sample in samples]
        with open_job_cache(Path(scratch) / "own", cache_directory) as result_cache:
            context = JobContext.create_local(Settings(), result_cache)
            rows = [*report["treatments"], evaluate_deface(context, Crops(samples, images))]
    for row in rows:
        attack = data.format_attack(row | {"chance": {"map": row["chance"]}})
        keys = ("risk", "pixels_changed", "people_still_found", "pixels_saved")
        print(
            f"{row['label']}: {attack};", *(f"{key} {row[key]:.1%}" for key in keys if row[key] is not None)
        )
    risk = report["verdict"]["risk"]
    print(f"the default: {report['treatment']}, risk {risk:.1%}, passed {report['passed']}", flush=True)

    pipeline = StockPipeline()
    redetected_count = 0
    person_count = 0
    for sample, image in sample_evenly(list(zip(samples, images, strict=True)), stock):
        original_boxes = pipeline.detect_people(image)
        if len(original_boxes):
            treated_boxes = pipeline.detect_people(read_photo(out / "files" / sample.path.name).image)
            redetected_count += (geometry.compute_iou(original_boxes, treated_boxes) >= 0.5).any(1).sum()
            person_count += len(original_boxes)
    print(f"stock DETR still finds {data.format_fraction(redetected_count, person_count)}")


if __name__ == "__main__":
    typer.run(main)
