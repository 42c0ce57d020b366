"""Loading crops of people, with their identities, from a dataset in any supported layout."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from passerby.services.audit.job_context import JobContext
from passerby.services.audit.report.contents import Report
from passerby.services.audit.track_labels import TrackLabels
from passerby.shared.datasets import mot
from passerby.shared.datasets.crops import Crops, load_crops
from passerby.shared.datasets.people import read_people
from passerby.shared.datasets.samples import (
    FROM_TRACKS,
    Dataset,
    sample_identities,
    sample_track_ends,
)
from passerby.shared.errors import BadInputError

_RESERVED_BUDGET_FRACTION = 0.75
"""Detection in unlabelled photos stops when less than this fraction of the time budget remains."""


@dataclass(frozen=True)
class Population:
    """The crops of people that were loaded from `dataset`."""

    dataset: Dataset
    crops: Crops
    """People with an identity, from labels or from tracks."""
    stills: Crops
    """People detected in unlabelled photos, who have no identity."""
    sampled_fraction: float = 1.0
    """The fraction of the labelled images that was selected for loading."""
    listing_problem_count: int = 0
    """How many of the dataset's problems arose while it was listed, before that selection."""

    @property
    def skipped_fraction(self) -> float:
        """The fraction of the selected input that was unusable. Listing problems count in proportion."""
        problem_count = len(self.dataset.problems) - self.listing_problem_count * (1 - self.sampled_fraction)
        input_count = len(self.dataset.unlabelled) or problem_count + len(self.crops)
        return problem_count / input_count

    def get_sample_name(self, row: int) -> str:
        """Return the path of the file of `crops[row]`, relative to the dataset."""
        return self.dataset.get_relative_name(self.crops.samples[row].path)

    def add_to_report(self, report: Report) -> None:
        """Add the dataset's layout, size, notes and problems to `report`."""
        identity_count = len({sample.identity for sample in self.crops.samples} - {""})
        image_count = len(self.crops) + len(self.stills)
        report.notes.append(
            f"The people were read as {self.dataset.layout}: "
            f"{image_count:,} images, {identity_count:,} identities."
        )
        report.notes += self.dataset.notes
        report.problems += self.dataset.problems


def load_population(
    context: JobContext,
    path: Path,
    labelled: bool = True,
    part: Literal["all", "train", "test"] = "all",
    max_image_count: int | None = None,
) -> Population:
    """Return the people in the dataset at `path`. If it has no labels, they are detected and tracked.

    With `labelled=False`, file and directory names are not read as labels. `part` applies only to a dataset
    with both a training set and a test set, and `max_image_count` only to a labelled one.
    """
    report_fraction = context.start_stage("Reading images")
    dataset = read_people(path, context.path_validator, labelled)
    if dataset.unlabelled:
        return _detect_population(context, dataset, path)
    samples = dataset.samples
    if part != "all" and {"train", "query", "gallery"} <= {sample.role for sample in samples}:
        samples = [sample for sample in samples if (sample.role == "train") == (part == "train")]
    if dataset.layout == mot.LAYOUT:
        samples = list(sample_track_ends(samples).values())
    samples = list(sample_identities(samples, max_image_count or len(samples)).values())
    sampled_fraction = len(samples) / max(len(dataset.samples), 1)
    listing_problem_count = len(dataset.problems)
    crops = load_crops(dataset, samples, report_fraction)
    return Population(dataset, crops, Crops([], []), sampled_fraction, listing_problem_count)


def _detect_population(context: JobContext, dataset: Dataset, path: Path) -> Population:
    """Return the people detected in the unlabelled `dataset` at `path`. Each track is one identity."""
    reserved_seconds = _RESERVED_BUDGET_FRACTION * 60 * context.minutes
    track_labels = TrackLabels(
        dataset,
        context.extractor.detector,
        context.start_stage("Finding people"),
        lambda: context.seconds_left < reserved_seconds,
    )
    if track_labels.skipped:
        dataset.notes.append(
            f"Photos, chosen at random, that the time budget had no room for: {track_labels.skipped}."
        )
    if not (track_labels.people or track_labels.stills):
        raise BadInputError(
            f"no people were found in {path}, so nothing can be measured{dataset.first_problem}"
        )
    track_ends = sample_track_ends(track_labels.people.samples)
    if track_ends:
        dataset.notes += [FROM_TRACKS, "Someone who is lost and found again counts as two people."]
    crops = replace(track_labels.people[list(track_ends)], samples=list(track_ends.values()))
    return Population(dataset, crops, track_labels.stills)
