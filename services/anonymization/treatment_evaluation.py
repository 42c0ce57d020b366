"""Evaluates treatments on labelled photos, against an attacker that is retrained for each treatment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from passerby.services.anonymization.cached_detector import CachedDetector
from passerby.services.anonymization.rendering import AnonymizationInput, find_photo_targets
from passerby.services.anonymization.treatments import (
    BOX,
    HEAD,
    SILHOUETTE,
    Treatment,
    compute_changed_fraction,
    create_targeted_treatment,
)
from passerby.services.audit.dataset_audit import attack_images
from passerby.services.audit.explain import ablation
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.protocol import EvaluationProtocol
from passerby.services.audit.report.contents import Report
from passerby.services.audit.report.verdict import compute_risk
from passerby.services.audit.requests import Style
from passerby.shared.datasets.crops import Crops, Scene, crop_image, load_scenes
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.datasets.samples import Dataset, sample_evenly
from passerby.shared.errors import BadInputError, GuardError
from passerby.shared.images import from_jpeg
from passerby.shared.media.writing import encode_photo

NO_TREATMENT = Treatment("none")
_CONTROL_TREATMENTS = [Treatment("random", random_fraction=fraction) for fraction in (0.25, 0.5, 0.75, 0.9)]
_IMAGES_PER_USEFULNESS_SAMPLE = 5
_MIN_USEFULNESS_SAMPLE_SIZE = 4
_MAX_USEFULNESS_CROP_COUNT = 100
_MAX_USEFULNESS_SCENE_COUNT = 20


@dataclass(frozen=True)
class TreatmentResult:
    """The residual risk of one treatment, and its cost in usefulness."""

    treatment: Treatment
    report: Report
    """The attacks on the treated crops."""
    changed_fraction: float
    """Of all pixels."""
    redetection_counts: tuple[int, int]
    """The sum of `CachedDetector.count_redetected_people` over a sample of the images."""

    @property
    def risk(self) -> float:
        return compute_risk(self.report.results)


def attack_crops(context: JobContext, crops: Crops, ranks_regions: bool = False) -> Report:
    """Return a report of the re-identification attacks on `crops`.

    With `ranks_regions`, it also ranks the body regions by how much the attack depends on them.
    """
    report = Report("dataset", "")
    protocol = EvaluationProtocol.from_samples(crops.samples)
    result, probe = attack_images(report, context, protocol, crops)
    report.notes += protocol.notes
    report.figures["unmatched"] = protocol.unmatched_fraction
    if ranks_regions and result.beats_chance:
        ablation.ablate_body_regions(report, protocol, probe, result)
    return report


def list_candidate_treatments(baseline: Report | None) -> list[Treatment]:
    """Return the treatments, lightest first. Targeted ones cover the top regions of `baseline`."""
    ranked_regions = [row["name"] for row in baseline.figures.get("regions", ())] if baseline else []
    head_region = SILHOUETTE.regions[0]
    regions = [region for region in ranked_regions or SILHOUETTE.regions if region != head_region]
    return [
        HEAD,
        create_targeted_treatment(regions[:1]),
        create_targeted_treatment(regions[:2]),
        SILHOUETTE,
        BOX,
    ]


def choose_sample_size(image_count: int, are_crops: bool) -> int:
    """Return on how many of `image_count` images usefulness is measured. Crops cost less than scenes."""
    max_size = _MAX_USEFULNESS_CROP_COUNT if are_crops else _MAX_USEFULNESS_SCENE_COUNT
    return int(np.clip(image_count // _IMAGES_PER_USEFULNESS_SAMPLE, _MIN_USEFULNESS_SAMPLE_SIZE, max_size))


def evaluate_treatments(
    context: JobContext,
    detector: CachedDetector,
    files: Mapping[Path, AnonymizationInput],
    crops: Crops,
    baseline: Report,
    requested_name: str,
    style: Style,
) -> list[TreatmentResult]:
    """Return the result of no treatment, which is `baseline`, then that of the treatment `requested_name`.

    If that name does not select exactly one, every candidate and the random controls are evaluated.
    """
    candidates = list_candidate_treatments(baseline)
    treatments = [treatment for treatment in candidates if treatment.name == requested_name]
    if len(treatments) != 1:
        treatments = [*candidates, *_CONTROL_TREATMENTS]
    paths = list(dict.fromkeys(sample.path for sample in crops.samples))
    sample_size = choose_sample_size(len(paths), are_crops=not crops.samples[0].box)
    usefulness_paths = set(sample_evenly(paths, sample_size))

    # Each has one row per treatment.
    jpegs: list[list[bytes]] = [[] for _ in treatments]
    changed_fraction_sums = np.zeros(len(treatments))
    redetection_counts = np.zeros((len(treatments), 2), int)
    samples = []
    scene_count = 0
    report_progress = context.start_stage("Trying the treatments")
    for scene in load_scenes(Dataset(Path(), ""), crops.samples):
        path = scene.samples[0].path
        try:
            with convert_file_errors():
                scene_results = _treat_scene(
                    detector, files[path], scene, treatments, style, path in usefulness_paths
                )
        except (BadInputError, GuardError):  # It fails again when it is written, and is reported then.
            continue
        samples += scene.samples
        for index, scene_result in enumerate(scene_results):
            jpegs[index] += scene_result.jpegs
            changed_fraction_sums[index] += scene_result.changed_fraction
            redetection_counts[index] += scene_result.redetection_counts
        scene_count += 1
        report_progress(scene_count / len(paths))
    if not samples:
        raise BadInputError(f"none of the {len(paths)} labelled images can be treated")

    person_count = int(redetection_counts[0, 1])
    results = [TreatmentResult(NO_TREATMENT, baseline, 0.0, (person_count, person_count))]
    for index, treatment in enumerate(treatments):
        report = attack_crops(context, Crops(samples, [from_jpeg(jpeg) for jpeg in jpegs[index]]))
        changed_fraction = changed_fraction_sums[index] / scene_count
        results.append(
            TreatmentResult(treatment, report, changed_fraction, tuple(redetection_counts[index].tolist()))
        )
    return results


@dataclass(frozen=True)
class _SceneResult:
    """One treatment of one image."""

    jpegs: list[bytes]
    """The treated crop of each sample."""
    changed_fraction: float
    redetection_counts: tuple[int, int]


def _treat_scene(
    detector: CachedDetector,
    file: AnonymizationInput,
    scene: Scene,
    treatments: Sequence[Treatment],
    style: Style,
    measures_usefulness: bool,
) -> list[_SceneResult]:
    """Apply each of `treatments` to `scene`. With `measures_usefulness`, also count the redetected people."""
    with_masks = any(treatment.needs_masks for treatment in treatments)
    targets = find_photo_targets(detector, file, scene.image, with_masks)
    results = []
    for treatment in treatments:
        treated = treatment(scene.image, targets, style)
        jpegs = [encode_photo(crop_image(treated, scene.get_box(sample)), "JPEG") for sample in scene.samples]
        redetection_counts = (0, 0)
        if measures_usefulness and not treatment.random_fraction:
            redetection_counts = detector.count_redetected_people(scene.image, treated)
        results.append(
            _SceneResult(jpegs, compute_changed_fraction(scene.image, treated), redetection_counts)
        )
    return results


def compute_pixel_saving(results: Sequence[TreatmentResult], result: TreatmentResult) -> float | None:
    """Return the further fraction of all pixels that random cells must change to reach the risk of `result`.

    It is interpolated between the control treatments in `results`, and is None outside their range of risk.
    """
    controls = [
        control
        for control in results
        if control.treatment.random_fraction or control.treatment in (HEAD, BOX)
    ]
    controls.sort(key=lambda control: control.changed_fraction)
    risks = np.minimum.accumulate([control.risk for control in controls])
    if not controls or not risks[-1] <= result.risk <= risks[0]:
        return None
    changed_fractions = [control.changed_fraction for control in controls]
    return float(np.interp(-result.risk, -risks, changed_fractions)) - result.changed_fraction
