"""`audit model`: how well a model's vectors re-identify people, parts of people, and objects."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from passerby.services.audit import attacks, body_parts, person_crops
from passerby.services.audit.explain import examples
from passerby.services.audit.job_context import JobContext, skip_on_failure
from passerby.services.audit.protocol import TOO_FEW_IDENTITIES_NOTE, EvaluationProtocol
from passerby.services.audit.report.contents import Report, build_attacks_section, format_percent
from passerby.services.audit.report.verdict import Verdict, build_verdict, compute_risk
from passerby.services.audit.requests import ModelAudit
from passerby.services.audit.results import AttackResult, evaluate_vectors, select_strongest
from passerby.services.embedding import runs
from passerby.services.embedding.encoders import ImageModel
from passerby.shared.datasets.crops import Crops, load_crops
from passerby.shared.datasets.objects import read_objects
from passerby.shared.datasets.samples import Sample, sample_identities
from passerby.shared.datasets.vectors import read_vectors
from passerby.shared.errors import BadInputError, UsageError
from passerby.shared.geometry import Vectors
from passerby.shared.images import RgbImage

BODY_PART_SAMPLE_SIZE = 294
"""The maximum number of images in which body parts are measured. They fill three of SAM's input canvases."""
_MIN_SEGMENTATION_SECONDS_PER_IMAGE = 0.4
"""The least time that locating and segmenting the parts in one image takes on a CPU."""

_AT_RISK_ADVICE = [
    "Treat its vectors of people as personal data, and any index of them as a way to follow someone.",
    "Keep people and their parts out of whatever it indexes, as a passerby store does.",
]
_ADVICE_BY_LEVEL = {
    "high": _AT_RISK_ADVICE,
    "some": _AT_RISK_ADVICE,
    "unclear": [
        "Assume that it can tell people apart.",
        "Audit it again with more people, each in two or more images.",
    ],
    "low": [
        "Keep this report with the model.",
        "Audit it again on people from the cameras that it will be used with.",
    ],
}

CropsByPart = dict[str, Sequence[RgbImage | None]]
"""For each body part, one entry per image of a person: the part's crop, or None if it was not found."""


def audit_model(context: JobContext, request: ModelAudit) -> Report:
    """Return a report on `request.model`, which is an image model or an `.npz` file of its vectors."""
    model_name = Path(request.model).name if request.is_local else request.model
    report = Report("model", f"the model {model_name}")
    part_results: list[AttackResult] = []
    if request.model.endswith(".npz"):
        skipped_fraction = _audit_vector_files(report, context, request)
    else:
        skipped_fraction, part_results = _audit_image_model(report, context, request)

    verdict = build_verdict(report.results, skipped_fraction, "with this model", report.figures["unmatched"])
    significant_parts = [result for result in part_results if result.beats_chance_among(len(part_results))]
    risk = max(verdict.risk, compute_risk(significant_parts))
    if significant_parts:
        part_names = ", ".join(_list_part_names(significant_parts))
        report.clues.append(f"A part of a person is enough: {part_names}.")
        if verdict.level in {"low", "unclear"}:
            verdict = build_verdict(significant_parts, skipped_fraction, "by parts of them")
    report.verdict = replace(verdict, risk=risk)
    if report.figures.get("trained_on") and verdict.level in {"low", "unclear"}:
        reason = (
            f"The model was trained on {report.figures['trained_on']} of these images. "
            "Audit it on other people."
        )
        report.verdict = Verdict("unclear", "This audit cannot tell", reason, 1.0)

    cosine_result = report.results[0]
    if cosine_result.beats_chance:
        report.clues.insert(0, "The vectors as they are: comparing them takes no training and no labels.")
    elif select_strongest(report.results).beats_chance:
        report.clues.insert(0, "What the vectors hide: a probe trained on other people brings identity back.")
    report.advice = _ADVICE_BY_LEVEL[report.verdict.level]
    return report


def measure_vectors(
    protocol: EvaluationProtocol, vectors: Vectors, name_prefix: str = ""
) -> list[AttackResult]:
    """Return the result of the cosine attack on `vectors`, and of the probe if `protocol` can train one."""
    description = "The model's vectors as they are, by cosine."
    trial = protocol.full_trial
    results = [
        evaluate_vectors(f"{name_prefix}cosine", description, protocol, [vectors[trial.test]], [trial])
    ]
    if protocol.can_learn:
        description = (
            "A metric learnt on the vectors of half of the people and scored within the other half, "
            "both ways round."
        )
        probe = attacks.Probe(protocol, vectors, attacks.DEFAULT_RIDGES)
        results.append(attacks.run_attack(f"{name_prefix}probe", description, protocol, probe))
    return results


def measure_parts(
    context: JobContext, model: ImageModel, samples: list[Sample], crops_by_part: CropsByPart
) -> list[AttackResult]:
    """Return the results of `measure_vectors` for each body part, used as both query and gallery.

    A part that was found on too few of `samples` has no result.
    """
    results = []
    for part, crops in crops_by_part.items():
        part_samples = [sample for sample, crop in zip(samples, crops, strict=True) if crop is not None]
        part_images = [crop for crop in crops if crop is not None]
        with suppress(BadInputError):
            protocol = EvaluationProtocol.from_samples(part_samples)
            results += measure_vectors(protocol, context.embed_images(model, part_images), f"{part}: ")
    return results


def extract_body_parts(context: JobContext, crops: Crops, report: Report) -> tuple[Crops, CropsByPart, str]:
    """Return a subset of `crops`, the crops of its body parts, and a sentence on how they were located.

    The central band is always included. If segmentation is skipped, `report` records why.
    """
    samples_by_row = sample_identities(crops.samples, BODY_PART_SAMPLE_SIZE)
    subset = Crops(list(samples_by_row.values()), crops[list(samples_by_row)].images)
    segmented_parts: dict[str, list[RgbImage | None]] = {}
    method = ""
    with skip_on_failure(report.skipped, f"{body_parts.UPPER} and {body_parts.BAG}s"):
        context.require_time(_MIN_SEGMENTATION_SECONDS_PER_IMAGE * len(subset))
        segmented_parts, method = body_parts.segment_body_parts(context, subset.images)
    bands = [body_parts.crop_body_part(image, body_parts.BAND) for image in subset.images]
    return subset, {body_parts.BAND: bands, **segmented_parts}, method


def _list_part_names(part_results: Iterable[AttackResult]) -> list[str]:
    """Return the distinct parts, in order, that prefix the names of `part_results`, as in "bag: cosine"."""
    return list(dict.fromkeys(result.name.partition(":")[0] for result in part_results))


def _audit_image_model(
    report: Report, context: JobContext, request: ModelAudit
) -> tuple[float, list[AttackResult]]:
    """Embed the people and objects of `request` with its model, and add the attacks on them to `report`.

    Returns the fraction of the people's images that was unusable, and the results for body parts.
    """
    if not request.people:
        raise UsageError(f"auditing the model {request.model} requires labelled people: pass --people")
    model = ImageModel(request.model)
    report.figures["fingerprint"] = context.encoders.get_fingerprint(model).split()[0]
    population = person_crops.load_population(context, request.people, part="test")
    population.add_to_report(report)
    crops = population.crops
    protocol = EvaluationProtocol.from_samples(crops.samples, use_training_set=False)
    is_training_run = bool(runs.read_card(model.name))
    overlap_count = int(runs.find_training_images(model.name, crops.images).sum()) if is_training_run else 0
    if overlap_count:
        report.figures["trained_on"] = overlap_count
        report.notes.append(
            f"The model was trained on {overlap_count} of these images, and may treat others differently."
        )
    if request.objects:
        dataset = read_objects(request.objects, context.path_validator)
        object_samples = [sample for sample in dataset.samples if not sample.is_person]
        object_crops = load_crops(dataset, object_samples, context.start_stage("Reading objects"))
        report.problems += dataset.problems
        _add_object_results(report, object_crops.samples, context.embed_images(model, object_crops.images))
    _add_person_results(report, protocol, context.embed_images(model, crops.images))
    part_results = _add_part_results(report, context, model, crops)

    cosine_result = report.results[0]
    if cosine_result.beats_chance:
        shown_images = crops.images if request.show_people else None
        examples.add_image_examples(report, cosine_result, population.get_sample_name, shown_images)
    if context.draws_explanations:
        context.report_progress("Drawing", 0)
        examples.add_cluster_plot(report, cosine_result, protocol, protocol.full_trial)
        if cosine_result.beats_chance and not is_training_run:
            examples.add_heat_maps(report, model, cosine_result, protocol, crops.images, request.show_people)
    return population.skipped_fraction, part_results


def _audit_vector_files(report: Report, context: JobContext, request: ModelAudit) -> float:
    """Add the attacks on the `.npz` files of `request` to `report`. Returns the unusable fraction of rows."""
    samples, vectors, problems = read_vectors(Path(request.model), request.people, context.path_validator)
    protocol = EvaluationProtocol.from_samples(samples, use_training_set=False)
    _add_person_results(report, protocol, vectors)
    report.problems += problems
    report.skipped["parts of people"] = (
        "They take the model itself. Audit a file of the parts' vectors instead."
    )
    if request.objects:
        object_samples, object_vectors, object_problems = read_vectors(
            request.objects, None, context.path_validator
        )
        _add_object_results(report, object_samples, object_vectors)
        report.problems += object_problems
    if context.draws_explanations:
        examples.add_cluster_plot(report, report.results[0], protocol, protocol.full_trial)
    return len(problems) / (len(problems) + len(samples))


def _add_person_results(report: Report, protocol: EvaluationProtocol, vectors: Vectors) -> None:
    """Set `report.results` to the attacks on the `vectors` of whole people, the cosine attack first."""
    report.results = measure_vectors(protocol, vectors)
    report.notes += protocol.notes
    report.figures["unmatched"] = protocol.unmatched_fraction
    if not protocol.can_learn:
        report.skipped["probe"] = TOO_FEW_IDENTITIES_NOTE


def _add_part_results(
    report: Report, context: JobContext, model: ImageModel, crops: Crops
) -> list[AttackResult]:
    """Add the attacks on body parts in a subset of `crops` to `report`, and return their results."""
    subset, crops_by_part, method = extract_body_parts(context, crops, report)
    results = measure_parts(context, model, subset.samples, crops_by_part)
    report.figures["parts"] = [result.to_metrics() for result in results]
    measured_parts = _list_part_names(results)
    for part in crops_by_part:
        if part not in measured_parts:
            report.skipped[part] = "It was found twice on too few people."
    if results:
        text = f"The same attacks on {len(subset)} images, when only a part of each person is shown. {method}"
        report.sections.insert(0, build_attacks_section(results, "Parts of people", text))
    return results


def _add_object_results(report: Report, samples: list[Sample], vectors: Vectors) -> None:
    """Add to `report` how well `vectors` re-identify the objects in `samples`, as a measure of utility."""
    protocol = EvaluationProtocol.from_samples(samples, "object", use_training_set=False)
    results = measure_vectors(protocol, vectors, "objects: ")
    attack_metrics = [result.to_metrics() for result in results]
    report.figures["objects"] = results[0].to_metrics() | {"attacks": attack_metrics}
    text = (
        "The same test on objects, where a high score is what the model is for. "
        f"It scores {format_percent(results[0].scores.map)}."
    )
    report.sections.append(build_attacks_section(results, "Objects", text))
