"""`audit dataset`: run every attack that fits in the time budget, the cheapest first."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from passerby.services.audit import attacks, graph_audit, person_crops
from passerby.services.audit.attribute_uniqueness import measure_uniqueness
from passerby.services.audit.explain import ablation, examples
from passerby.services.audit.job_context import JobContext, skip_on_failure
from passerby.services.audit.person_crops import Population
from passerby.services.audit.protocol import TOO_FEW_IDENTITIES_NOTE, EvaluationProtocol
from passerby.services.audit.report.contents import Report, format_points
from passerby.services.audit.report.verdict import Verdict, build_verdict
from passerby.services.audit.requests import DatasetAudit
from passerby.services.audit.results import AttackResult, rerank_result, select_strongest
from passerby.services.embedding import runs
from passerby.services.embedding.encoders import CLIP, COLOR_STRIPES, DINOV2, RESNET_STRIPES, ImageModel
from passerby.services.embedding.trained import TrainedModel
from passerby.services.scene_graph.describer import BATCH_SIZE, describe_with_cache
from passerby.services.scene_graph.graph import SceneGraph
from passerby.shared.datasets.crops import Crops
from passerby.shared.datasets.samples import SkippedInput, pair_paths
from passerby.shared.errors import BadInputError

_MIN_UPRIGHT_ASPECT_RATIO = 1.7
"""From this median height / width of the crops, horizontal stripes correspond to body regions."""
_TRAINED_ATTACKER_BATCH_SIZE = 32
_NO_GRAPH_CAUSE = "the describer gave no graph"
_LEVELS_BY_SEVERITY = ("high", "some", "unclear", "low")
_AT_RISK_ADVICE = [
    "Do not publish it as anonymous. Blurring faces will not make it so.",
    "Treat it with `passerby anonymize`, which measures what is left, or share it only as personal data.",
]
_ADVICE_BY_LEVEL = {
    "high": _AT_RISK_ADVICE,
    "some": _AT_RISK_ADVICE,
    "unclear": [
        "Treat it as personal data for now.",
        "Audit it again with more people, each in two or more images, and fix anything that was left out.",
    ],
    "low": [
        "Keep this report with the release.",
        "Check what these attacks do not use: faces, file names, times and places.",
    ],
}


def audit_dataset(context: JobContext, request: DatasetAudit) -> Report:
    """Return a report on the dataset at `request.path`.

    People with identities are attacked, and people in unlabelled photos are checked for unique attributes.
    If the dataset has both, the more severe verdict applies.
    """
    report = Report("dataset", f"the dataset {request.path.name}")
    population = person_crops.load_population(context, request.path, not request.unlabelled)
    population.add_to_report(report)
    verdicts = []
    if population.stills:
        if request.graphs:
            graphs = _load_still_graphs(report, context, population.stills, request.graphs)
        else:
            graphs = _describe_stills(report, context, population.stills)
        verdicts.append(measure_uniqueness(report, graphs, len(population.stills)))
    if population.crops and (not verdicts or len(population.crops.group_by_identity()) > 1):
        verdicts.append(_measure_reidentification(report, context, population, request))
    most_severe = min(verdicts, key=lambda verdict: _LEVELS_BY_SEVERITY.index(verdict.level))
    report.verdict = replace(most_severe, risk=max(verdict.risk for verdict in verdicts))
    report.advice = _ADVICE_BY_LEVEL[report.verdict.level]
    return report


def attack_images(
    report: Report, context: JobContext, protocol: EvaluationProtocol, crops: Crops
) -> tuple[AttackResult, attacks.Probe]:
    """Add the color and probe attacks on `crops` to `report`, regardless of the time budget.

    Returns the probe's result before re-ranking, and the probe.
    """
    color_vectors = context.embed_images(COLOR_STRIPES, crops.images)
    color_attacker = attacks.add_camera_centering(protocol, attacks.build_frozen_attacker(color_vectors))
    description = "The colours in eight stripes from head to foot."
    report.results.append(attacks.run_attack("colour", description, protocol, color_attacker))

    probe = attacks.Probe(protocol, context.embed_images(RESNET_STRIPES, crops.images))
    context.report_progress("Training the probe", 0)
    description = "Colours and textures in eight stripes, from ResNet-50's first two stages"
    if protocol.can_learn:
        description += ", under a metric learnt on other people."
        result = attacks.run_attack("probe", description, protocol, probe)
    else:
        result = attacks.run_attack("texture", f"{description}.", protocol, probe)
        report.skipped["probe"] = TOO_FEW_IDENTITIES_NOTE
    report.results += [result, rerank_result(result, protocol)]
    return result, probe


def match_graphs_to_crops(
    report: Report, context: JobContext, crops: Crops, graph_file: Path
) -> list[SceneGraph | None]:
    """Return the graph in `graph_file` for each of `crops`, or None. Missing ones are listed in `report`."""
    records = graph_audit.load_graphs(report, context, graph_file)
    crop_paths = [sample.path for sample in crops.samples]
    record_indices = pair_paths(crop_paths, [record.sample.path for record in records])
    if not record_indices:
        raise _build_mismatch_error(graph_file, records[0].sample.path)
    graphs: list[SceneGraph | None] = []
    for row, path in enumerate(crop_paths):
        if row in record_indices:
            graphs.append(records[record_indices[row]].graph)
        else:
            graphs.append(None)
            report.problems.append(SkippedInput(str(path), f"it has no graph in {graph_file.name}"))
    return graphs


def _measure_reidentification(
    report: Report, context: JobContext, population: Population, request: DatasetAudit
) -> Verdict:
    """Add the attacks on `population.crops` and their explanations to `report`, and return a verdict."""
    crops = population.crops
    protocol = EvaluationProtocol.from_samples(crops.samples)
    report.notes += protocol.notes
    if len(protocol.trials) > 1:
        report.notes.append("People were split in two halves, each scored by attackers trained on the other.")

    # Both inputs are validated before the slow steps, so that a wrong one fails at once.
    graphs = None
    if request.graphs and not population.stills:
        graphs = match_graphs_to_crops(report, context, crops, request.graphs)
    if request.attacker:
        _validate_attacker(request.attacker, crops[protocol.full_trial.test])

    probe_result, probe = attack_images(report, context, protocol, crops)
    aspect_ratio = np.median([image.shape[0] / image.shape[1] for image in crops.images])
    if probe_result.beats_chance and aspect_ratio >= _MIN_UPRIGHT_ASPECT_RATIO:
        ablation.ablate_body_regions(report, protocol, probe, probe_result)
    last_frozen_attack = None
    for name, model in (("dinov2", DINOV2), ("clip", CLIP)):
        with skip_on_failure(report.skipped, name):
            result = _run_frozen_attack(context, protocol, crops, name, model)
            report.results.append(result)
            last_frozen_attack = model, result
    if graphs is None:
        with skip_on_failure(report.skipped, "graphs and fusion"):
            graphs = _describe_population(report, context, population, request)
    if graphs:
        _add_graph_and_fusion_attacks(report, context, protocol, graphs, probe_result, probe, request.crid)
        if request.crid and protocol.can_learn:
            from passerby.services.audit import crid_attack

            image_vectors = context.embed_images(crid_attack.IMAGE_MODEL, crops.images)
            crid_attack.run_crid_attack(report, context, protocol, graphs, image_vectors)
    if request.attacker:
        _add_trained_attack(report, context, protocol, crops, graphs, request.attacker)

    _add_examples(report, context, protocol, population, last_frozen_attack, request.show_people)
    missing_graph_fraction = graphs.count(None) / len(graphs) if graphs else 0
    skipped_fraction = max(population.skipped_fraction, missing_graph_fraction)
    return build_verdict(report.results, skipped_fraction, "in this dataset", protocol.unmatched_fraction)


def _add_examples(
    report: Report,
    context: JobContext,
    protocol: EvaluationProtocol,
    population: Population,
    frozen_attack: tuple[ImageModel, AttackResult] | None,
    show_people: bool,
) -> None:
    """Add the strongest attack's riskiest images and cluster plot, and heat maps for `frozen_attack`."""
    images = population.crops.images
    strongest = select_strongest(report.results)
    if strongest.beats_chance:
        shown_images = images if show_people else None
        examples.add_image_examples(report, strongest, population.get_sample_name, shown_images)
    if not context.draws_explanations:
        return
    context.report_progress("Drawing", 0)
    examples.add_cluster_plot(report, strongest, protocol, protocol.trials[0])
    if frozen_attack:
        model, result = frozen_attack
        if result.beats_chance:
            examples.add_heat_maps(report, model, result, protocol, images, show_people)


def _run_frozen_attack(
    context: JobContext, protocol: EvaluationProtocol, crops: Crops, name: str, model: ImageModel
) -> AttackResult:
    """Return the scores of ranking `crops` by the cosine of `model`'s vectors. May raise `OutOfTimeError`."""
    rows = np.sort(protocol.full_trial.test)
    vectors = context.embed_images(model, crops[rows].images, optional=True)
    attacker = attacks.build_frozen_attacker(vectors, rows)
    return attacks.run_attack(name, f"{model.name} as it is, by cosine.", protocol, attacker)


def _add_trained_attack(
    report: Report,
    context: JobContext,
    protocol: EvaluationProtocol,
    crops: Crops,
    graphs: Sequence[SceneGraph | None] | None,
    run_directory: Path,
) -> None:
    """Add to `report` the results of the trained attacker in `run_directory`, before and after re-ranking."""
    model = TrainedModel(str(run_directory), context.settings.device)
    rows = np.sort(protocol.full_trial.test)
    images = crops[rows].images
    if not model.card.get("graphs"):
        vectors = context.embed_images(ImageModel(model.name), images)
    elif graphs:
        from passerby.services.embedding.crid import EncodedGraphs

        test_graphs = [graphs[row] for row in rows]
        encoded_graphs = EncodedGraphs.from_scene_graphs(test_graphs, context.encoders.embed_phrases)
        vectors = context.run_encoder(model, images, encoded_graphs, batch_size=_TRAINED_ATTACKER_BATCH_SIZE)
    else:
        report.skipped["trained"] = "This attacker needs scene graphs, and there are none."
        return
    attacker = attacks.add_camera_centering(protocol, attacks.build_frozen_attacker(vectors, rows))
    description = f"The attacker {run_directory.name}, trained on other people."
    result = attacks.run_attack("trained", description, protocol, attacker)
    report.results += [result, rerank_result(result, protocol)]


def _validate_attacker(run_directory: Path, test_crops: Crops) -> None:
    """Raise `BadInputError` unless `run_directory` holds an attacker that was not trained on `test_crops`.

    On its own training images, an attacker would seem far stronger than it is.
    """
    card = runs.read_card(str(run_directory)) or {}
    if card.get("kind") != "attacker":
        raise BadInputError(f"--attacker {run_directory} is not an output of `passerby train attacker`")
    overlap_count = runs.find_training_images(str(run_directory), test_crops.images).sum()
    if overlap_count:
        raise BadInputError(
            f"--attacker {run_directory} was trained on {overlap_count} of the images "
            "that it would be scored on"
        )


def _add_graph_and_fusion_attacks(
    report: Report,
    context: JobContext,
    protocol: EvaluationProtocol,
    graphs: Sequence[SceneGraph | None],
    image_result: AttackResult,
    image_probe: attacks.Probe,
    include_crid: bool,
) -> None:
    """Add to `report` the attacks on `graphs`, their fusion with `image_probe`, and the gain of fusing."""
    graph_result, graph_probe = graph_audit.attack_graphs(report, context, protocol, graphs, include_crid)
    context.report_progress("Fusing", 0)
    fusion_result = attacks.run_attack(
        "fusion",
        "Images and descriptions together, in shares chosen on other people.",
        protocol,
        attacks.build_fusion_attacker(context, protocol, image_probe, graph_probe),
    )
    report.results += [fusion_result, rerank_result(fusion_result, protocol)]
    baseline = select_strongest([image_result, graph_result])
    gain, interval = fusion_result.scores.compute_gain_over(baseline.scores)
    report.figures["fusion"] = {"over": baseline.name, "gain": gain, "gain_interval": interval}
    report.notes.append(
        f"Fusion gains {format_points(gain)} points over {baseline.name} (95% interval: "
        f"{' to '.join(map(format_points, interval))})."
    )


def _describe_population(
    report: Report, context: JobContext, population: Population, request: DatasetAudit
) -> list[SceneGraph | None]:
    """Return the describer's graph for each of `population.crops`, or None. Failures are listed in `report`.

    The time budget applies unless `request` names an attack that needs the graphs.
    """
    is_required = request.crid
    if request.attacker and not is_required:
        is_required = bool(TrainedModel(str(request.attacker), "cpu").card.get("graphs"))
    report_counts = context.start_timed_stage(
        "Describing people", not is_required, context.describer.min_seconds_per_image
    )
    graphs = describe_with_cache(context.describer, population.crops.images, context.cache, report_counts)
    for row, graph in enumerate(graphs):
        if not graph:
            report.problems.append(SkippedInput(population.get_sample_name(row), _NO_GRAPH_CAUSE))
    return graphs


def _load_still_graphs(
    report: Report, context: JobContext, stills: Crops, graph_file: Path
) -> list[SceneGraph]:
    """Return the graphs in `graph_file` whose file name is that of a photo in `stills`."""
    records = graph_audit.load_graphs(report, context, graph_file)
    file_names = {sample.path.name for sample in stills.samples}
    graphs = [record.graph for record in records if record.graph and record.sample.path.name in file_names]
    if not graphs:
        raise _build_mismatch_error(graph_file, records[0].sample.path)
    return graphs


def _describe_stills(report: Report, context: JobContext, stills: Crops) -> list[SceneGraph]:
    """Return the describer's graphs for as many `stills` as fit in the time budget, at least one batch."""
    graphs: list[SceneGraph | None] = []
    report_fraction = context.start_stage("Describing people")
    while len(graphs) < len(stills) and (context.seconds_left > 0 or not graphs):
        batch = stills.images[len(graphs) : len(graphs) + BATCH_SIZE]
        graphs += describe_with_cache(context.describer, batch, context.cache, lambda *_: None)
        report_fraction(len(graphs) / len(stills))
    if len(graphs) < len(stills):
        report.skipped["Describing everyone"] = (
            f"The time budget had room for {len(graphs)} of {len(stills)} people."
        )
    for row, graph in enumerate(graphs):
        if not graph:
            report.problems.append(SkippedInput(str(stills.samples[row].path), _NO_GRAPH_CAUSE))
    if not any(graphs):
        raise BadInputError(f"{_NO_GRAPH_CAUSE} for any of {len(graphs)} people, so nothing can be measured")
    return [graph for graph in graphs if graph]


def _build_mismatch_error(graph_file: Path, first_image_path: Path) -> BadInputError:
    """Return the error for a `graph_file` that describes none of the dataset's images."""
    return BadInputError(
        f"no graph in {graph_file} describes an image in the dataset: the first describes {first_image_path}"
    )
