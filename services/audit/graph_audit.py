"""`audit graphs`, and the attacks that use only scene graphs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from passerby.services.audit import attacks
from passerby.services.audit.explain import ablation, examples
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.protocol import TOO_FEW_IDENTITIES_NOTE, EvaluationProtocol
from passerby.services.audit.report.contents import Report
from passerby.services.audit.report.verdict import build_verdict
from passerby.services.audit.requests import GraphsAudit
from passerby.services.audit.results import AttackResult, rerank_result, select_strongest
from passerby.services.scene_graph.describer import BATCH_SIZE
from passerby.services.scene_graph.graph import SceneGraph
from passerby.services.scene_graph.graph_files import GraphRecord, read_graphs
from passerby.services.scene_graph.traits import extract_attributes
from passerby.shared.datasets.people import JUNK_IDENTITY, mark_distractors
from passerby.shared.datasets.samples import Role, Sample, SkippedInput
from passerby.shared.errors import BadInputError, ModelError, UnavailableError

_MAX_MODEL_REPAIRS = 4 * BATCH_SIZE
"""The language model takes seconds to repair one graph."""
_RERANKING_ORIGINAL_WEIGHT = 0.6
_AT_RISK_ADVICE = (
    "Treat these descriptions as personal data, or remove the attributes named here and audit them again."
)
_AT_CHANCE_ADVICE = "Audit more people if you can: the more there are, the weaker the attack that shows."
_IMAGE_AUDIT_ADVICE = (
    'Audit the images too, with "passerby audit dataset". They give away far more than their descriptions.'
)


def audit_graphs(context: JobContext, request: GraphsAudit) -> Report:
    """Return a report on how well the query graphs of `request` can be matched with its gallery graphs."""
    report = Report("graphs", f"the descriptions in {request.query.name} and {request.gallery.name}")
    files: dict[Role, Path] = {"query": request.query, "gallery": request.gallery, "train": request.train}
    records_by_file = {file: load_graphs(report, context, file) for file in dict.fromkeys(files.values())}
    samples: list[Sample] = []
    graphs: list[SceneGraph | None] = []
    skipped_fraction = 0.0
    for role, file in files.items():
        records = [record for record in records_by_file[file] if record.sample.identity != JUNK_IDENTITY]
        for record in records:
            if not record.sample.identity:
                report.problems.append(SkippedInput(str(record.sample.path), "it has no identity"))
        usable_records = [record for record in records if record.graph and record.sample.identity]
        if not usable_records:
            raise BadInputError(f"--{role} {file} has no graph with an identity")
        skipped_fraction = max(skipped_fraction, 1 - len(usable_records) / len(records))
        graphs += [record.graph for record in usable_records]
        samples += mark_distractors([replace(record.sample, role=role) for record in usable_records])

    protocol = EvaluationProtocol.from_samples(_separate_training_identities(samples))
    report.notes += protocol.notes
    result, _ = attack_graphs(report, context, protocol, graphs, request.crid)
    report.verdict = build_verdict(
        report.results, skipped_fraction, "from these descriptions", protocol.unmatched_fraction
    )
    if result.beats_chance:
        strongest = select_strongest(report.results)
        examples.add_image_examples(report, strongest, lambda row: str(samples[row].path), None)
        if context.draws_explanations:
            examples.add_cluster_plot(report, result, protocol, protocol.trials[0])
    report.advice = [_AT_RISK_ADVICE if result.beats_chance else _AT_CHANCE_ADVICE, _IMAGE_AUDIT_ADVICE]
    return report


def load_graphs(report: Report, context: JobContext, file: Path) -> list[GraphRecord]:
    """Return the records in `file`, and add to `report` how many were read, repaired and unreadable.

    Malformed graphs are repaired by rules, and then by the describer while the time budget lasts.
    """
    context.report_progress(f"Reading {file.name}", 0)
    records = read_graphs(file)
    malformed_rows = [row for row, record in enumerate(records) if not record.graph]
    if len(malformed_rows) == len(records):
        raise BadInputError(f"none of the {len(records)} graphs in {file} can be read: {records[0].problem}")
    try:
        _repair_records(context, records, malformed_rows[:_MAX_MODEL_REPAIRS])
    except (ModelError, UnavailableError) as error:
        report.skipped["Repair by a language model"] = str(error)
    unreadable = [record for record in records if not record.graph]
    report.problems += [SkippedInput(str(record.sample.path), record.problem) for record in unreadable]
    parsed_count = len(records) - len(malformed_rows)
    repaired_count = len(malformed_rows) - len(unreadable)
    report.figures.setdefault("graphs", {})[file.name] = {
        "by_rules": parsed_count,
        "by_model": repaired_count,
        "unreadable": len(unreadable),
    }
    report.notes.append(
        f"{file.name}: {parsed_count} graphs were read by rules, {repaired_count} mended by a model, "
        f"and {len(unreadable)} not at all."
    )
    return records


def attack_graphs(
    report: Report,
    context: JobContext,
    protocol: EvaluationProtocol,
    graphs: Sequence[SceneGraph | None],
    include_crid: bool,
) -> tuple[AttackResult, attacks.GraphProbe]:
    """Add the attacks on `graphs` and their explanations to `report`.

    Returns the graph probe's result before re-ranking, and the probe.
    """
    context.report_progress("Attacking descriptions", 0)
    probe = attacks.GraphProbe(context, protocol, [extract_attributes(graph) for graph in graphs])
    description = "The garments and colours that descriptions name"
    if protocol.can_learn:
        description += ", under a metric learnt on other people"
    result = attacks.run_attack("graph-traits", f"{description}.", protocol, probe)
    report.results += [result, rerank_result(result, protocol, _RERANKING_ORIGINAL_WEIGHT)]
    if result.beats_chance:
        ablation.ablate_attributes(report, context, protocol, probe)
        examples.add_graph_example(report, result, protocol, probe, graphs)
    if include_crid and protocol.can_learn:
        from passerby.services.audit import crid_attack

        crid_attack.run_crid_attack(report, context, protocol, graphs)
    elif include_crid:
        report.skipped["graph-gat"] = TOO_FEW_IDENTITIES_NOTE
    return result, probe


def _repair_records(context: JobContext, records: list[GraphRecord], rows: list[int]) -> None:
    """Replace the graphs at `rows` of `records` by the describer's repairs, while the time budget lasts."""
    for start in range(0, len(rows), BATCH_SIZE):
        if context.seconds_left <= 0:
            return
        batch_rows = rows[start : start + BATCH_SIZE]
        graphs = context.describer.repair_graphs([records[row].text for row in batch_rows])
        for row, graph in zip(batch_rows, graphs, strict=True):
            records[row] = replace(records[row], graph=graph)


def _separate_training_identities(samples: list[Sample]) -> list[Sample]:
    """Return `samples`, with a prefix on the training identities if they are from another dataset.

    Identity 7 of one dataset is not identity 7 of another. Two datasets are assumed only if the training
    files and the test files each have a dominant name pattern, and these differ.
    """
    train_pattern = _find_dominant_name_pattern(sample for sample in samples if sample.role == "train")
    test_pattern = _find_dominant_name_pattern(sample for sample in samples if sample.role != "train")
    if train_pattern is None or test_pattern is None or train_pattern == test_pattern:
        return samples
    return [
        replace(sample, identity=f"train {sample.identity}")
        if sample.role == "train" and sample.identity
        else sample
        for sample in samples
    ]


def _find_dominant_name_pattern(samples: Iterable[Sample]) -> str | None:
    """Return the file name, with each number replaced by 0, that over half of `samples` have, or None."""
    pattern_counts = Counter(re.sub(r"\d+", "0", sample.path.name) for sample in samples)
    pattern, count = pattern_counts.most_common(1)[0]
    return pattern if 2 * count > pattern_counts.total() else None
