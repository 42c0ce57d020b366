"""The audit of photos without identities: how many people have a unique set of attributes."""

from collections import Counter
from collections.abc import Sequence

from passerby.services.audit.report import plots
from passerby.services.audit.report.contents import Report, Section
from passerby.services.audit.report.verdict import Verdict, explain_weak_evidence
from passerby.services.scene_graph.graph import SceneGraph
from passerby.services.scene_graph.traits import extract_attributes

_ANONYMITY_SET_BINS = {"nobody else": 1, "1 to 4 others": 5, "5 or more others": float("inf")}
"""The label of each bar, and the largest number of people with equal attributes that it includes."""
_MAX_REPORTED_ATTRIBUTES = 5


def measure_uniqueness(report: Report, graphs: Sequence[SceneGraph], person_count: int) -> Verdict:
    """Add to `report` how many of `graphs` have unique attributes (k-anonymity of 1), and return a verdict.

    `graphs` describes some or all of the `person_count` people found. They are compared only with each other.
    """
    attribute_sets = [_collect_attribute_names(graph) for graph in graphs]
    unique_count = _count_unique_sets(attribute_sets)
    identifying_names = _find_identifying_attributes(attribute_sets)
    report.figures["singled_out"] = {
        "people": person_count,
        "described": len(graphs),
        "alone": unique_count,
        "by": identifying_names,
    }
    text = (
        f"Of {person_count} people found in photos, {len(graphs)} were described. Each bar is the share "
        "whose description also fits that many of the others. Someone in two photos counts twice."
    )
    report.sections.append(Section("Who stands out", text, _plot_anonymity_sets(attribute_sets)))
    if identifying_names:
        report.clues.append(f"Attributes that single people out: {', '.join(identifying_names)}.")
    reason = (
        "Nobody else here has the same hair, clothes and bags as they do, so a few words pick them out. "
        "The photos have no identities, so whether one image of a person leads to another could not be "
        "measured."
    )
    caveat = explain_weak_evidence(len(graphs), 0)
    return Verdict(
        level="some" if unique_count else "unclear",
        headline=f"{unique_count} of {len(graphs)} people are singled out by their attributes",
        reason=f"{reason} {caveat}".rstrip(),
        risk=1.0,
    )


def _collect_attribute_names(graph: SceneGraph) -> frozenset[str]:
    """Return the names of the person's attributes in `graph` that refer to a known item, such as a coat."""
    return frozenset(attribute.name for attribute in extract_attributes(graph).person if attribute.item)


def _count_unique_sets(attribute_sets: Sequence[frozenset[str]]) -> int:
    """Return how many of `attribute_sets` occur exactly once."""
    return list(Counter(attribute_sets).values()).count(1)


def _find_identifying_attributes(attribute_sets: Sequence[frozenset[str]]) -> list[str]:
    """Return the attributes whose removal from `attribute_sets` most reduces the number of unique sets."""
    unique_count = _count_unique_sets(attribute_sets)
    reductions: Counter[str] = Counter()
    for name in sorted(set().union(*attribute_sets)):
        reduced_sets = [attributes - {name} for attributes in attribute_sets]
        reductions[name] = unique_count - _count_unique_sets(reduced_sets)
    return [name for name, reduction in reductions.most_common(_MAX_REPORTED_ATTRIBUTES) if reduction]


def _plot_anonymity_sets(attribute_sets: Sequence[frozenset[str]]) -> bytes:
    """Return a bar chart of the fraction of people in each of `_ANONYMITY_SET_BINS`."""
    person_counts = dict.fromkeys(_ANONYMITY_SET_BINS, 0)
    for set_size in Counter(attribute_sets).values():
        label = next(label for label, max_size in _ANONYMITY_SET_BINS.items() if set_size <= max_size)
        person_counts[label] += set_size
    bars = [plots.Bar(label, count / len(attribute_sets)) for label, count in person_counts.items()]
    return plots.plot_bars(bars, "Share of people")
