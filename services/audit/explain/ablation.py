"""Ablations: how much an attack's mAP drops without one attribute, or without one body region."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from passerby.services.audit import attacks
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.protocol import EvaluationProtocol
from passerby.services.audit.report import plots
from passerby.services.audit.report.contents import Report, Section, format_points
from passerby.services.audit.results import AttackResult, evaluate_vectors
from passerby.services.embedding import stripes
from passerby.services.scene_graph.traits import GraphAttributes

_MAX_ABLATED_ATTRIBUTES = 40
_MAX_PLOTTED_ABLATIONS = 12
_MAX_SUMMARIZED_ATTRIBUTES = 5
_MIN_RETAINED_FRACTION_WITHOUT_HEAD = 0.75
"""If the attack keeps more of its margin over chance without the head, the report rules out faces."""


@dataclass(frozen=True)
class AblationResult:
    """The effect of removing the attribute or region `name`."""

    name: str
    drop: float
    """The decrease in mAP over all queries."""
    drop_interval: tuple[float, float]
    affected_identity_count: int
    """The number of scored identities that have the attribute or region."""
    affected_drop: float
    """The decrease in mAP over the queries of those identities."""

    @classmethod
    def from_results(
        cls, name: str, baseline: AttackResult, ablated: AttackResult, affected_identities: Iterable[int]
    ) -> "AblationResult":
        """Return the drop from `baseline` to `ablated`, overall and for `affected_identities`."""
        drop, drop_interval = baseline.scores.compute_gain_over(ablated.scores)
        is_affected = np.isin(baseline.scores.identities, list(affected_identities))
        query_drops = (baseline.scores.precisions - ablated.scores.precisions)[is_affected]
        identity_count = len(np.unique(baseline.scores.identities[is_affected]))
        affected_drop = float(query_drops.sum() / max(len(query_drops), 1))
        return cls(name, drop, drop_interval, identity_count, affected_drop)

    def to_metrics(self) -> dict[str, object]:
        """Return the ablation's entry in the report's JSON."""
        return {
            "name": self.name,
            "drop": self.drop,
            "drop_interval": self.drop_interval,
            "people": self.affected_identity_count,
            "drop_for_them": self.affected_drop,
        }


def ablate_body_regions(
    report: Report, protocol: EvaluationProtocol, probe: attacks.Probe, baseline: AttackResult
) -> None:
    """Refit `probe` without each body region's stripes, and add the drops from `baseline` to `report`."""
    features_per_stripe = probe.feature_count // stripes.STRIPE_COUNT
    ablations = []
    for name, (start_stripe, end_stripe) in stripes.REGIONS.items():
        columns = slice(start_stripe * features_per_stripe, end_stripe * features_per_stripe)
        ablated = attacks.run_attack("", "", protocol, probe.exclude_features(columns))
        ablations.append(AblationResult.from_results(name, baseline, ablated, baseline.scores.identities))
    text = (
        "How far the attack on images falls when it has to do without one part of the body, and may learn "
        "again. A small fall means that the rest of the body gives people away just as well."
    )
    significant = _add_ablation_section(report, "regions", "By part of the body", text, ablations)
    margin = baseline.scores.map - baseline.scores.chance
    if significant:
        lost_fraction = min(significant[0].drop / margin, 1)
        report.clues.append(
            f"Most of all, the {significant[0].name}: without that, the attack is {lost_fraction:.0%} weaker."
        )
    head_ablation = ablations[0]
    retained_fraction = min(1 - head_ablation.drop / margin, 1)
    if retained_fraction > _MIN_RETAINED_FRACTION_WITHOUT_HEAD:
        report.clues.append(
            f"Not faces: with the whole head ignored, "
            f"the attack keeps {retained_fraction:.0%} of its strength."
        )


def ablate_attributes(
    report: Report, context: JobContext, protocol: EvaluationProtocol, probe: attacks.GraphProbe
) -> None:
    """Remove each candidate attribute from every graph of `probe`, and add the drops in mAP to `report`.

    The probe is not refitted.
    """
    graphs = probe.graphs
    encoders = [probe.fit_encoder(trial) for trial in protocol.trials]
    baseline_vectors = [
        context.run_encoder(encoder, [graphs[row] for row in trial.test])
        for encoder, trial in zip(encoders, protocol.trials, strict=True)
    ]

    def evaluate_without(name: str) -> AttackResult:
        """Return the probe's scores when the attribute `name` is removed from the test graphs."""
        vectors_per_trial = []
        for encoder, trial, original in zip(encoders, protocol.trials, baseline_vectors, strict=True):
            vectors = original.copy()
            indices = [index for index, row in enumerate(trial.test) if name in graphs[row].names]
            if indices:
                ablated_graphs = [graphs[row].remove_attribute(name) for row in trial.test[indices]]
                vectors[indices] = context.run_encoder(encoder, ablated_graphs)
            vectors_per_trial.append(protocol.center_for_scoring(vectors, trial.test))
        return evaluate_vectors("", "", protocol, vectors_per_trial)

    baseline = evaluate_without("")
    report_fraction = context.start_stage("Removing attributes")
    occurrences = _count_attribute_occurrences(protocol, graphs)
    priorities = {name: _compute_priority(counts) for name, counts in occurrences.items()}
    ranked_names = sorted(priorities, key=lambda name: -priorities[name])
    candidates = [name for name in ranked_names if priorities[name]][:_MAX_ABLATED_ATTRIBUTES]
    if not candidates:
        return
    ablations = []
    for name in candidates:
        ablations.append(
            AblationResult.from_results(name, baseline, evaluate_without(name), occurrences[name])
        )
        report_fraction(len(ablations) / len(candidates))
    text = "How far the attack on descriptions falls when one attribute is removed from all of them."
    significant = _add_ablation_section(report, "attributes", "By attribute", text, ablations)
    if significant:
        names = ", ".join(ablation.name for ablation in significant[:_MAX_SUMMARIZED_ATTRIBUTES])
        report.clues.append(f"In descriptions: {names}.")


def _count_attribute_occurrences(
    protocol: EvaluationProtocol, graphs: Sequence[GraphAttributes]
) -> dict[str, Counter[int]]:
    """Return, for each attribute name, the number of test `graphs` of each identity that have it."""
    identities = protocol.labels.identities
    test_rows = protocol.full_trial.test
    occurrences: dict[str, Counter[int]] = {}
    for row in test_rows[identities[test_rows] >= 0]:
        for name in sorted(graphs[row].names):
            occurrences.setdefault(name, Counter())[identities[row]] += 1
    return occurrences


def _compute_priority(counts_by_identity: Counter[int]) -> float:
    """Return a score that is high for an attribute that repeats within identities, and is otherwise rare."""
    counts = np.array(list(counts_by_identity.values()))
    return float((counts * (counts - 1)).sum() / counts.sum() ** 0.5)


def _add_ablation_section(
    report: Report, json_key: str, title: str, text: str, ablations: list[AblationResult]
) -> list[AblationResult]:
    """Add `ablations` to `report`, and return those whose drop is significant, the largest first."""
    ablations = sorted(ablations, key=lambda ablation: -ablation.drop)
    report.figures[json_key] = [ablation.to_metrics() for ablation in ablations]
    plotted = ablations[:_MAX_PLOTTED_ABLATIONS]
    bars = [plots.Bar(ablation.name, ablation.drop, ablation.drop_interval) for ablation in plotted]
    columns = ["Removed", "Points lost", "95% interval", "People", "Points lost for them"]
    rows = [
        [
            ablation.name,
            format_points(ablation.drop),
            " to ".join(map(format_points, ablation.drop_interval)),
            ablation.affected_identity_count,
            format_points(ablation.affected_drop),
        ]
        for ablation in plotted
    ]
    report.sections.append(Section(title, text, plots.plot_bars(bars, "Fall in mAP"), columns, rows))
    return [ablation for ablation in ablations if ablation.drop_interval[0] > 0]
