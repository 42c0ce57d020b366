"""`audit store`: index labelled people through the real guard into a scratch store, and attack that store."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from passerby.services.audit import body_parts, guard_stages, leaks
from passerby.services.audit.job_context import JobContext, skip_on_failure
from passerby.services.audit.protocol import EvaluationProtocol
from passerby.services.audit.report.contents import Report, Section, build_attacks_section
from passerby.services.audit.report.verdict import Level, Verdict, build_verdict, explain_weak_evidence
from passerby.services.audit.requests import StoreAudit
from passerby.services.audit.results import AttackResult, evaluate_vectors
from passerby.services.audit.store_evidence import Evidence, collect_evidence
from passerby.services.embedding.encoders import COLOR_STRIPES, RESNET_STRIPES, ImageModel
from passerby.services.indexing.embedders import get_default_embedder_name
from passerby.services.perception.person_thresholds import RELIABLE_PERSON_SCORE
from passerby.services.storage.catalogue import Filters
from passerby.services.storage.store import Store
from passerby.shared.datasets.people import read_people
from passerby.shared.datasets.samples import Role
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import Vectors
from passerby.shared.images import RgbImage, from_jpeg

_MIN_SCANNED_THUMBNAILS = 50
"""This many thumbnails are scanned even after the time budget is exceeded."""
_MAX_LISTED_VIEWS = 100


def audit_store(context: JobContext, request: StoreAudit) -> Report:
    """Return a report on what the settings of `request.store` would store of `request.people`.

    The store itself is only read, for its settings and to scan its thumbnails for people.
    """
    report = Report("store", f"the store {request.store.name}")
    dataset = read_people(request.people, context.path_validator)
    if dataset.unlabelled:
        raise BadInputError(
            f"--people {request.people} has no labels. They are required, because the detector is under test"
        )
    with closing(Store(request.store, create=False)) as store:
        methods = store.catalogue.list_methods()
        if methods and context.settings.method not in methods:
            context = replace(context, settings=context.settings.with_method(methods[0]))
        for method in methods:
            if method != context.settings.method:
                report.skipped[method] = "Some sources were indexed with it. Audit again with its settings."
        embedder_name = store.embedder_name or get_default_embedder_name(context.settings)
        evidence = collect_evidence(context, dataset, embedder_name)
        report.notes.append(
            f"{len(evidence.appearances)} appearances of people, read as {dataset.layout}, were indexed into "
            f"a scratch store with {context.settings.method} and {embedder_name}. It has been deleted."
        )
        report.notes += dataset.notes
        report.problems += dataset.problems
        part_results = _attack_stored_pixels(report, context, evidence, ImageModel(embedder_name))
        leak_rate = leaks.add_leak_tables(report, evidence.appearances)
        guard_stages.evaluate_guard_stages(report, context, evidence.sampled_scenes)
        flagged_view_ids = _scan_thumbnails(report, context, store)
    report.figures["nothing_kept"] = not evidence.visible_sample_count
    report.verdict = _build_store_verdict(report, evidence, part_results, leak_rate, len(flagged_view_ids))
    report.advice = _build_advice(report.verdict.level, leak_rate["leaked"], len(flagged_view_ids))
    return report


def _attack_stored_pixels(
    report: Report, context: JobContext, evidence: Evidence, embedder: ImageModel
) -> list[AttackResult]:
    """Add to `report` attacks that query with the original crops in `evidence`, whole and in parts.

    The gallery is what was stored of the same boxes, and as a control the originals themselves. Returns the
    results for body parts against what was stored.
    """
    originals = evidence.originals
    roles: tuple[Role, ...] = ("query", "gallery")
    samples = [replace(sample, role=role) for role in roles for sample in originals.samples]
    try:
        protocol = EvaluationProtocol.from_samples(samples)
    except BadInputError as error:
        report.skipped["attacks"] = f"Only leaks were counted: {error}."
        return []
    models = {"colour": COLOR_STRIPES, "texture": RESNET_STRIPES, "embedder": embedder}
    guarded_results: list[AttackResult] = []
    unguarded_results: list[AttackResult] = []
    for part in (None, *body_parts.FRACTIONAL_BOXES):
        query_images = _crop_images_to_part(originals.images, part)
        stored_images = _crop_images_to_part(evidence.stored_crops, part)
        for model_name, model in models.items():
            name = f"{part}: {model_name}" if part else model_name
            is_optional = part is not None and model is embedder
            with skip_on_failure(report.skipped, name):
                queries = context.embed_images(model, query_images, is_optional)
                gallery = context.embed_images(model, stored_images, is_optional)
                guarded_results.append(_evaluate_gallery(name, model, protocol, queries, gallery))
                unguarded_results.append(_evaluate_gallery(name, model, protocol, queries, queries))
    report.results = [result for result in guarded_results if result.name in models]
    part_results = [result for result in guarded_results if result.name not in models]
    report.figures["parts"] = [result.to_metrics() for result in part_results]
    report.figures["unguarded"] = [result.to_metrics() for result in unguarded_results]
    text = "The same attacks, when the attacker shows only a part of someone."
    report.sections.append(build_attacks_section(part_results, "Parts of people", text))
    text = "The same attacks on the same people, had they been stored as they are."
    report.sections.append(build_attacks_section(unguarded_results, "Without the guard", text))
    return part_results


def _crop_images_to_part(person_images: Sequence[RgbImage], part: str | None) -> Sequence[RgbImage]:
    """Return the body `part` of each of `person_images`, or the whole images if `part` is None."""
    if part is None:
        return person_images
    return [body_parts.crop_body_part(image, part) for image in person_images]


def _evaluate_gallery(
    name: str, model: ImageModel, protocol: EvaluationProtocol, queries: Vectors, gallery: Vectors
) -> AttackResult:
    """Return the scores of ranking `gallery` for `queries`, both centered on the mean of `queries`."""
    description = (
        f"A clear image of someone, compared by {model.name} with what the store kept inside each "
        "person's box."
    )
    vectors = np.vstack([queries, gallery]) - queries.mean(0)
    return evaluate_vectors(
        name, description, protocol, [vectors[protocol.full_trial.test]], [protocol.full_trial]
    )


def _scan_thumbnails(report: Report, context: JobContext, store: Store) -> list[str]:
    """Return, and add to `report`, the ids of the views in `store` whose thumbnail has a person detection.

    The views are scanned in random order while the time budget lasts.
    """
    sightings = store.catalogue.list_sightings(Filters())
    view_ids = [view.id for sighting in sightings for view in sighting.views]
    report_fraction = context.start_stage("Scanning the store's thumbnails")
    flagged_ids = []
    scanned_count = 0
    for view_id in np.random.default_rng(0).permutation(view_ids).tolist():
        thumbnail = from_jpeg(store.catalogue.get_thumbnail(view_id))
        detections = context.extractor.guard.detect_photo(thumbnail).detections
        if len(detections.select_people(RELIABLE_PERSON_SCORE)):
            flagged_ids.append(view_id)
        scanned_count += 1
        report_fraction(scanned_count / len(view_ids))
        if context.seconds_left < 0 and scanned_count >= _MIN_SCANNED_THUMBNAILS:
            break
    flagged_ids.sort()
    report.figures["rescan"] = {"views": len(view_ids), "scanned": scanned_count, "suspects": flagged_ids}
    if scanned_count < len(view_ids):
        report.skipped["Scanning every thumbnail"] = (
            f"The time budget had room for {scanned_count} of {len(view_ids)}, drawn at random."
        )
    text = (
        f"{scanned_count} of its {len(view_ids)} thumbnails were scanned for people, "
        f"and {len(flagged_ids)} may show one."
    )
    rows = [[view_id] for view_id in flagged_ids[:_MAX_LISTED_VIEWS]]
    report.sections.append(Section("The store's own thumbnails", text, None, ["View"], rows))
    return flagged_ids


def _build_store_verdict(
    report: Report,
    evidence: Evidence,
    part_results: list[AttackResult],
    leak_rate: leaks.LeakRate,
    flagged_view_count: int,
) -> Verdict:
    """Return the verdict from the attacks, the overall `leak_rate` and the scan of the store's thumbnails.

    Its risk is the highest of the attacks' risk, the leak rate's upper bound, and the flagged fraction of
    the scanned thumbnails.
    """
    leaked_count = leak_rate["leaked"]
    appearance_count = leak_rate["people"]
    max_leak_rate = leak_rate["rate_interval"][1]
    leak_summary = (
        f"Of {appearance_count} appearances of people sent through the guard, "
        f"{leaked_count or 'none'} showed in a stored view."
    )
    if not leaked_count:
        leak_summary += f" A sample of this size cannot rule out that {max_leak_rate:.0%} would."
    caveat = explain_weak_evidence(evidence.identity_count, evidence.skipped_fraction)
    flagged_fraction = flagged_view_count / max(report.figures["rescan"]["scanned"], 1)
    risk = 1.0 if caveat else max(max_leak_rate, flagged_fraction)

    if report.results and evidence.visible_sample_count:
        verdict = build_verdict(report.results + part_results, evidence.skipped_fraction, "in this store")
        verdict = replace(verdict, reason=f"{leak_summary} {verdict.reason}", risk=max(verdict.risk, risk))
    else:
        if evidence.visible_sample_count:
            headline = "Nobody showed in what was stored"
        else:
            headline = "Nothing kept: no pixel of anyone was stored"
        verdict = Verdict("unclear" if caveat else "low", headline, f"{leak_summary} {caveat}".strip(), risk)
    if leaked_count and verdict.level in {"low", "unclear"}:
        headline = f"{leaked_count} of {appearance_count} people showed in what was stored"
        verdict = replace(verdict, level="some", headline=headline)
    if flagged_view_count and verdict.level == "low":
        reason = f"{verdict.reason} But {flagged_view_count} of the store's own thumbnails may show someone."
        verdict = replace(verdict, level="unclear", reason=reason)
    return verdict


def _build_advice(level: Level, leaked_count: int, flagged_view_count: int) -> list[str]:
    """Return the recommended steps for a verdict of `level`, the most urgent first."""
    advice = []
    if flagged_view_count:
        advice.append(
            "Look at the thumbnails named below (passerby sightings --out DIR), "
            "and forget any source that shows someone."
        )
    if leaked_count:
        advice.append(
            "See who leaks, below. Do not index footage of that kind until an audit on it is clean."
        )
    if level == "low":
        advice.append("Keep this report with the store.")
    else:
        advice.append("Audit it again on more labelled people.")
    advice.append(
        "Repeat it on people from your own cameras: light, distance and crowds all affect the guard."
    )
    return advice
