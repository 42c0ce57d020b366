"""The verdict that follows from attack results. Insufficient evidence never gives a verdict of low risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from passerby.services.audit.protocol import MIN_TRAINING_IDENTITIES
from passerby.services.audit.results import AttackResult, select_strongest
from passerby.shared.metrics import METRIC_NAMES

Level = Literal["high", "some", "low", "unclear"]

MIN_IDENTITIES = 2 * MIN_TRAINING_IDENTITIES
"""A sample with fewer identities is insufficient evidence. A probe needs this many."""
MAX_UNMATCHED_FRACTION = 0.5
"""A sample in which a larger fraction of identities has no match is insufficient evidence."""
_MAX_SKIPPED_FRACTION = 0.1
"""A sample of which a larger fraction was unusable is insufficient evidence."""
_MIN_HIGH_RISK_MARGIN = 0.1
"""The risk is high if the lower bound of an attack's mAP is at least this far above chance."""
_MAX_LOW_RISK_MARGIN = 0.05
"""The risk is low only if the upper bound of every attack's mAP is at most this far above chance."""
_RARE_FREQUENCY = 0.02


@dataclass(frozen=True)
class Verdict:
    """The conclusion at the top of a report."""

    level: Level
    headline: str
    reason: str
    risk: float
    """An upper bound on how far above chance an attack's mAP is. `--max-risk` is compared with it."""


def build_verdict(
    results: Sequence[AttackResult], skipped_fraction: float, scope: str, unmatched_fraction: float = 0
) -> Verdict:
    """Return the verdict for the attack `results`.

    `skipped_fraction` is the unusable fraction of the input, and `unmatched_fraction` the fraction of
    identities without a match. `scope` completes the headline "People can be re-identified ...".
    """
    strongest = select_strongest(results)
    significant = [result for result in results if result.beats_chance_among(len(results))]
    reported = select_strongest(significant) if significant else strongest
    caveat = explain_weak_evidence(strongest.identity_count, skipped_fraction)
    if not caveat and unmatched_fraction > MAX_UNMATCHED_FRACTION:
        caveat = (
            f"{unmatched_fraction:.0%} of the people have no matching gallery image, "
            "so their risk is unknown."
        )
    risk = 1 - strongest.scores.chance if caveat else compute_risk(results)
    summary = _summarize_rank1(reported)
    if significant:
        reason = f"{summary} {caveat}".strip()
        if reported.interval[0] - reported.scores.chance >= _MIN_HIGH_RISK_MARGIN:
            return Verdict("high", f"People can be re-identified {scope}", reason, risk)
        return Verdict("some", f"Some people can be re-identified {scope}", reason, risk)
    if not caveat and risk > _MAX_LOW_RISK_MARGIN:
        caveat = (
            "The sample is too small for a verdict: "
            f"an attack's mAP may be up to {100 * risk:.0f} points above chance."
        )
    if caveat:
        return Verdict("unclear", "This audit cannot tell", f"{caveat} {summary}", risk)
    return Verdict("low", "No attack did better than chance", summary, risk)


def compute_risk(results: Sequence[AttackResult]) -> float:
    """Return the largest margin over chance of an mAP interval's upper bound in `results`, at least 0."""
    return max([0, *(result.interval[1] - result.scores.chance for result in results)])


def explain_weak_evidence(identity_count: int, skipped_fraction: float) -> str:
    """Return a caveat if `identity_count` is too low or `skipped_fraction` too high to show safety, or ""."""
    if skipped_fraction > _MAX_SKIPPED_FRACTION:
        return f"{skipped_fraction:.0%} of the input was skipped, so the results may not be representative."
    if identity_count < MIN_IDENTITIES:
        return f"The sample is too small to estimate the risk: it has {identity_count} people."
    return ""


def _summarize_rank1(result: AttackResult) -> str:
    """Return the Rank-1 accuracy of `result` and its chance level, as sentences that define both."""
    column = METRIC_NAMES.index("rank1")
    accuracy = result.scores.values[:, column].mean()
    chance = result.scores.chances[:, column].mean()
    return (
        "Given a query image of a person, the strongest attack ranked another image of that person first "
        f"in a gallery of {result.gallery_size:,} images {_format_frequency(accuracy)} (Rank-1). "
        f"A random ranking would do so {_format_frequency(chance)}."
    )


def _format_frequency(fraction: float) -> str:
    """Return `fraction` as "N times in 100", or as "once in N times" if it is rare."""
    if 0 < fraction < _RARE_FREQUENCY:
        return f"once in {round(1 / fraction):,} times"
    return f"{round(100 * fraction)} times in 100"
