"""Builds the report of an anonymization run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from passerby.services.anonymization import treatment_evaluation
from passerby.services.anonymization.annotations.discovery import has_orientation_tag
from passerby.services.anonymization.annotations.writing import AnnotationResults
from passerby.services.anonymization.correction_merge import MergedCorrections
from passerby.services.anonymization.file_statuses import describe_preserved_file, format_foreign_warning
from passerby.services.anonymization.inputs import Inputs
from passerby.services.anonymization.output import PreservedFile
from passerby.services.anonymization.regions import PERSON_LABEL
from passerby.services.anonymization.rendering import FileStatistics
from passerby.services.anonymization.treatment_evaluation import NO_TREATMENT, TreatmentResult
from passerby.services.anonymization.treatments import BOX, HEAD, SILHOUETTE, Treatment
from passerby.services.audit.report import plots
from passerby.services.audit.report.contents import (
    Report,
    Section,
    format_interval,
    format_percent,
    format_points,
)
from passerby.services.audit.report.verdict import Verdict, build_verdict
from passerby.services.audit.requests import Anonymization
from passerby.services.audit.results import select_strongest
from passerby.services.perception.detectors.plates import PLATE_LABEL
from passerby.shared.datasets.samples import Sample, SkippedInput
from passerby.shared.images import RgbImage, shrink_to_fit
from passerby.shared.records import Outcome

_REVIEW_IMAGE_SIDE_PIXELS = 480
_MISSED_SUBJECTS = {"people": "anyone", "plates": "any number plate"}
_IDENTIFYING_NAMES_WARNING = (
    "The names of the files or their directories say who is in them. "
    "Run again with --rename before you publish."
)


@dataclass(frozen=True)
class WrittenFile:
    """The up-to-date output of the input `name`."""

    name: str
    directory: Path
    output: str
    """Relative to `directory`."""
    statistics: FileStatistics
    label_problem: str = ""
    """Describes a label that lies outside the file."""

    @property
    def path(self) -> Path:
        return self.directory / self.output

    def contains_sample(self, sample: Sample) -> bool:
        """Return whether the output has the frame of `sample`, which may have been trimmed."""
        return (
            sample.frame is None
            or 0 <= sample.frame - self.statistics.first_frame_index < self.statistics.frames
        )

    def locate_sample(self, sample: Sample) -> Sample:
        """Return `sample`, of the input, as the same person in the output."""
        frame = None if sample.frame is None else sample.frame - self.statistics.first_frame_index
        return replace(sample, path=self.path, frame=frame)


@dataclass(frozen=True)
class ReviewItem:
    """A treated image that a human should check for missed people."""

    name: str
    time: float | None
    """In seconds, or None for a photo."""
    priority: float
    image: RgbImage

    @classmethod
    def from_frame(cls, written: WrittenFile, time: float, priority: float, image: RgbImage) -> Self:
        """Return an item with a thumbnail of `image`, the frame of `written` at `time`."""
        is_video = written.statistics.frames > 1
        thumbnail = shrink_to_fit(image, _REVIEW_IMAGE_SIDE_PIXELS)
        return cls(written.name, time if is_video else None, priority, thumbnail)


@dataclass
class RunResults:
    """What a run has measured and written."""

    treatment: Treatment = SILHOUETTE
    unmeasured_reason: str = ""
    """Why the treatment could not be selected by its risk, or "" if it could."""
    before: Report | None = None
    """The attacks on the original files."""
    after: Report | None = None
    """The attacks on the written files."""
    treatment_results: list[TreatmentResult] = field(default_factory=list)
    checked_person_count: int = 0
    """The people detected in a sample of the originals. It is counted only without `treatment_results`."""
    redetected_count: int = 0
    """Those of them who are still detected in the written files."""
    written: dict[Path, WrittenFile] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    """Of the files that were not written."""
    earlier_file_count: int = 0
    """The outputs of an earlier run that nothing has replaced."""
    review_items: list[ReviewItem] = field(default_factory=list)
    preserved: dict[str, PreservedFile] = field(default_factory=dict)
    foreign_files: list[str] = field(default_factory=list)
    corrections: MergedCorrections = field(default_factory=MergedCorrections)
    annotations: AnnotationResults = field(default_factory=AnnotationResults)

    @property
    def region_counts(self) -> dict[str, int]:
        """The number of regions in all written frames, by label. People and plates always come first."""
        counts = Counter(dict.fromkeys((PERSON_LABEL, PLATE_LABEL), 0))
        for file in self.written.values():
            counts.update(file.statistics.region_counts)
        return dict(counts)

    def list_outputs(self) -> list[tuple[str, str]]:
        """Return the name of each input that has a written or a preserved output, with that output."""
        rows = [(file.name, file.output) for file in self.written.values()]
        return rows + [
            (file.name, file.output) for file in self.preserved.values() if file.state != "deleted"
        ]


def build_report(request: Anonymization, inputs: Inputs, results: RunResults) -> Report:
    """Return the report of the run of `request` on `inputs`, without the contact sheet."""
    report = Report("anonymize", f"the anonymized {request.path.name}")
    statistics = [file.statistics for file in results.written.values()]
    treatment_label = " and ".join(sorted({file.treatment for file in statistics})) or results.treatment.label
    unused_labels = _list_unused_labels(inputs, results)
    report.problems = _list_problems(results, unused_labels)
    if results.after:
        report.results = results.after.results
        report.notes = results.after.notes
    verdict = _build_verdict(inputs, results, treatment_label)
    report.verdict = verdict
    report.limit = request.limit if request.treatment == "auto" and not results.unmeasured_reason else None

    changed_fraction = float(np.mean([file.changed for file in statistics] or 0))
    redetection_counts = _get_redetection_counts(results)
    treatment_results = results.treatment_results
    if results.before and results.after and not treatment_results:
        _, person_count = redetection_counts
        treatment_results = [
            TreatmentResult(NO_TREATMENT, results.before, 0, (person_count, person_count)),
            TreatmentResult(Treatment(treatment_label), results.after, changed_fraction, redetection_counts),
        ]
    warnings = _list_warnings(request, inputs, results, unused_labels)
    uncovered_items = _list_uncovered_items(request, results.treatment)
    if results.annotations.outputs:
        uncovered_items.append(
            "the outlines, ids and text in annotations, and the names of a dataset's directories"
        )
    report.figures = {
        "targets": list(request.targets),
        "treatment": treatment_label,
        "style": request.style,
        "region_counts": results.region_counts,
        "before": _summarize_attacks(results.before),
        "after": _summarize_attacks(results.after),
        "usefulness": _summarize_usefulness(changed_fraction, redetection_counts),
        "treatments": [_summarize_treatment(result, treatment_results) for result in treatment_results],
        "not_covered": uncovered_items,
        "warnings": warnings,
        "files": _list_file_statuses(results),
        "annotations": [
            {"file": name, "output": output} for name, output in results.annotations.outputs.items()
        ],
        "left_out": sorted(outcome.path for outcome in results.outcomes if outcome.status == "skipped"),
        "foreign_files": results.foreign_files,
        "corrections": results.corrections.to_json(),
        "least_certain": [
            {"file": item.name, "time": item.time, "doubt": item.priority} for item in results.review_items
        ],
    }

    report.advice = list(warnings)
    if verdict.level in {"some", "high"} and verdict.risk > request.limit:
        report.advice.append("Do not publish it as anonymous: use a heavier --treatment.")
    report.advice += [
        (
            "Look through the least certain images below, "
            "and name anyone who was missed in a --corrections file."
        ),
        f"Check for what was not covered: {'; '.join(uncovered_items)}.",
        "Publish only the directory files/. This report may show someone who was missed.",
    ]
    report.notes += [f"The people were read as {inputs.dataset.layout}.", *inputs.dataset.notes]
    report.notes.append("The attacker is trained again on treated images, as a real one would be.")
    report.sections = [
        _build_tradeoff_section(report.figures["treatments"], report.figures["usefulness"], request.limit)
    ]
    if results.preserved or results.foreign_files:
        report.sections.insert(0, _build_unchecked_files_section(results))
    return report


def build_contact_sheet(items: Sequence[ReviewItem]) -> list[Section]:
    """Return one section that shows `items`, or none if there are no items."""
    if not items:
        return []
    text = (
        "The treated images in which the detector half saw somebody, "
        "or saw nobody. Whoever shows here was missed."
    )
    rows = [
        [number, item.name, "" if item.time is None else f"{item.time:.2f} s"]
        for number, item in enumerate(items, 1)
    ]
    plot = plots.plot_contact_sheet([item.image for item in items])
    return [Section("Least certain", text, plot, ["Image", "File", "Time"], rows)]


def _build_verdict(inputs: Inputs, results: RunResults, treatment_label: str) -> Verdict:
    """Return the verdict on the written files. Without a sound measurement, it is never "low"."""
    unmeasured_reason = results.unmeasured_reason
    verdict = Verdict("unclear", "The risk that is left is unknown", unmeasured_reason, 1.0)
    if after := results.after:
        measured = build_verdict(after.results, 0, "in the treated files", after.figures["unmatched"])
        if unmeasured_reason and not results.treatment_results:
            unmeasured_reason = "In video, tracks stand in for people, and the attacks do not measure gait."
        if unmeasured_reason and measured.level in {"low", "unclear"}:
            verdict = replace(verdict, reason=f"{unmeasured_reason} {measured.reason}")
        else:
            verdict = measured

    reason = f"Treatment: {treatment_label}. {verdict.reason}"
    written_inputs = [inputs.files[path] for path in results.written]
    unlabelled_count = sum(not file.is_crop and None not in file.labelled_boxes for file in written_inputs)
    if results.treatment_results and unlabelled_count:
        reason += (
            f" Files that have no labels, or are videos, are not part of this measure: {unlabelled_count}."
        )
    unchecked_count = len(results.foreign_files)
    unchecked_count += sum(file.state != "deleted" for file in results.preserved.values())
    if unchecked_count:
        reason += (
            f" Edited, outdated and foreign files in files/ are not part of this measure: {unchecked_count}."
        )
    return replace(verdict, reason=reason)


def _get_redetection_counts(results: RunResults) -> tuple[int, int]:
    """Return the numbers of redetected and of checked people, for the treatment that was written."""
    for result in results.treatment_results:
        if result.treatment == results.treatment:
            return result.redetection_counts
    return results.redetected_count, results.checked_person_count


def _list_unused_labels(inputs: Inputs, results: RunResults) -> list[SkippedInput]:
    """Return the labels that could not be used, except where their file failed for another reason."""
    failed_names = {outcome.path for outcome in results.outcomes if outcome.status == "failed"}
    box_errors = set(inputs.dataset.box_errors.values())
    unused_labels = [
        problem
        for problem in inputs.dataset.problems
        if problem.name not in failed_names or problem.cause in box_errors
    ]
    for file in results.written.values():
        if file.label_problem:
            unused_labels.append(SkippedInput(file.name, file.label_problem))
    return unused_labels


def _list_problems(results: RunResults, unused_labels: Sequence[SkippedInput]) -> list[SkippedInput]:
    """Return the files that failed, those that were written in part, and the `unused_labels`."""
    problems = [
        SkippedInput(outcome.path, outcome.reason)
        for outcome in results.outcomes
        if outcome.status == "failed"
    ]
    for file in results.written.values():
        if file.statistics.damage:
            problems.append(SkippedInput(file.name, f"written in part: {file.statistics.damage}"))
    problems += [SkippedInput(name, f"no label was used: {cause}") for name, cause in unused_labels]
    return problems


def _list_warnings(
    request: Anonymization, inputs: Inputs, results: RunResults, unused_labels: Sequence[SkippedInput]
) -> list[str]:
    """Return what the user must know before publishing the output."""
    warnings = []
    if inputs.names_carry_identities and not request.rename:
        warnings.append(_IDENTIFYING_NAMES_WARNING)
    if results.foreign_files:
        warnings.append(format_foreign_warning(results.foreign_files))
    warnings += results.corrections.warnings
    if missing_images := results.annotations.missing_images:
        warnings.append(
            f"Images without an output, whose annotations were dropped: {len(missing_images)}, "
            f"such as {min(missing_images)}."
        )
    if rotated_names := [
        file.name
        for path, file in results.written.items()
        if inputs.files[path].keeps_directory and has_orientation_tag(path)
    ]:
        warnings.append(
            f"Dataset images that were turned upright by their EXIF orientation: {len(rotated_names)}, "
            f"such as {rotated_names[0]}. Annotations fit only if they were drawn on the upright image."
        )
    if unused_labels:
        name, cause = unused_labels[0]
        warnings.append(f"Labels that could not be used: {len(unused_labels)}, such as for {name}: {cause}.")
    for path, cause in inputs.dataset.ignored_tables.items():
        if not request.corrections or path.resolve() != request.corrections.resolve():
            warnings.append(f"Not read as labels: {cause}.")
    if outdated_names := [file.name for file in results.preserved.values() if file.is_outdated]:
        warnings.append(
            f"Files to which this request was not applied: {len(outdated_names)}, "
            f"such as {outdated_names[0]}. --overwrite writes them again, "
            "and discards all manual edits and deletions in files/."
        )
    if results.earlier_file_count:
        warnings.append(
            "Files of an earlier run that could not be made again have been moved to earlier/: "
            f"{results.earlier_file_count}."
        )
    return warnings


def _list_file_statuses(results: RunResults) -> list[dict[str, str | None]]:
    """Return the report's `files`: the written files, then the preserved and the unwritten ones."""
    statuses: list[dict[str, str | None]] = []
    for file in results.written.values():
        damage = file.statistics.damage
        status = "partial" if damage else "treated"
        statuses.append({"file": file.name, "status": status, "reason": damage, "output": file.output})
    statuses += map(describe_preserved_file, results.preserved.values())
    for outcome in results.outcomes:
        statuses.append(
            {"file": outcome.path, "status": outcome.status, "reason": outcome.reason, "output": None}
        )
    return statuses


def _list_uncovered_items(request: Anonymization, treatment: Treatment) -> list[str]:
    """Return descriptions of the identifying details that `treatment` and `request` leave in the output."""
    items = []
    if "people" not in request.targets:
        items.append("people")
    elif treatment != BOX:
        items += [
            f"people's {region}" for region in SILHOUETTE.regions[1:] if region not in treatment.regions
        ]
    if treatment == HEAD:
        items.append("what people carry")
    if "plates" not in request.targets and not any("plate" in label for label in request.also):
        items.append("number plates")
    items.append("vehicles and other objects, writing, shadows and reflections")
    missed_subjects = [_MISSED_SUBJECTS[target] for target in request.targets]
    missed_subjects += [f"any {label}" for label in request.also]
    items.append(f"{' or '.join(missed_subjects)} that the detector missed")
    if request.keep_audio:
        items.append("voices, since the sound is kept")
    if not request.rename:
        items.append("names, places and times in the names of files")
    return items


def _summarize_attacks(report: Report | None) -> dict[str, Any]:
    """Return the JSON summary of the attacks in `report`, which is empty for None."""
    summary = (report or Report("", "")).to_summary()
    return {key: summary[key] for key in ("attacks", "strongest", "chance")}


def _summarize_usefulness(changed_fraction: float, redetection_counts: tuple[int, int]) -> dict[str, Any]:
    redetected_count, person_count = redetection_counts
    return {
        "pixels_changed": changed_fraction,
        "people_still_found": redetected_count / person_count if person_count else None,
        "people_checked": person_count,
    }


def _summarize_treatment(result: TreatmentResult, all_results: Sequence[TreatmentResult]) -> dict[str, Any]:
    """Return the entry of `result` in the report's `treatments`."""
    strongest = select_strongest(result.report.results)
    pixel_saving = None
    if result.treatment.regions:
        pixel_saving = treatment_evaluation.compute_pixel_saving(all_results, result)
    return {
        "name": result.treatment.name,
        "label": result.treatment.label,
        "map": strongest.scores.map,
        "map_interval": strongest.interval,
        "chance": strongest.scores.chance,
        "risk": result.risk,
        **_summarize_usefulness(result.changed_fraction, result.redetection_counts),
        "pixels_saved": pixel_saving,
    }


def _build_unchecked_files_section(results: RunResults) -> Section:
    """Return the section that lists the preserved and the foreign files."""
    preserved = map(describe_preserved_file, results.preserved.values())
    rows = [[file["file"], file["status"], file["reason"]] for file in preserved]
    rows += [[path, "foreign", "passerby did not write or treat it"] for path in results.foreign_files]
    text = "The figures of this report do not cover these files. Check them yourself before you publish."
    return Section("Not written by this run", text, None, ["File", "Status", "Reason"], rows)


def _build_tradeoff_section(
    treatments: Sequence[dict[str, Any]], usefulness: dict[str, Any], risk_limit: float
) -> Section:
    """Return the section on the risk and usefulness of `treatments`, or else on `usefulness` alone."""
    title = "Risk and usefulness"
    usefulness_columns = ["Pixels changed", "People still found"]
    text = (
        "Usefulness is how few pixels change, "
        "and how many of the people whom a detector found it still finds. "
        "What it finds after a treatment is a drawn figure or a covered outline in their place."
    )
    if not treatments:
        return Section(title, text, None, usefulness_columns, [_format_usefulness(usefulness)])
    text = f"Risk is how many points of mAP above chance the strongest attack may be. {text}"
    rows = []
    points = []
    for treatment in treatments:
        pixel_saving = treatment["pixels_saved"]
        if treatment["name"] == "targeted" and pixel_saving is not None:
            direction = "more" if pixel_saving >= 0 else "fewer"
            text += (
                f" For the risk of {treatment['label']}, "
                f"random cells change {format_percent(abs(pixel_saving))} of the pixels {direction}."
            )
        rows.append(
            [
                treatment["label"],
                f"{format_percent(treatment['map'])} ({format_percent(treatment['chance'])})",
                format_interval(treatment["map_interval"]),
                format_points(treatment["risk"]),
                *_format_usefulness(treatment),
            ]
        )
        points.append(
            plots.TradeoffPoint(
                treatment["label"],
                treatment["risk"],
                treatment["pixels_changed"],
                treatment["people_still_found"],
                treatment["name"] == "random",
            )
        )
    columns = ["Treatment", "mAP (chance)", "95% interval", "Risk", *usefulness_columns]
    return Section(title, text, plots.plot_tradeoff(points, risk_limit), columns, rows)


def _format_usefulness(usefulness: dict[str, Any]) -> list[str]:
    """Return the table cells for the changed pixels and the redetected people in `usefulness`."""
    fractions = [usefulness["pixels_changed"], usefulness["people_still_found"]]
    return ["" if fraction is None else format_percent(fraction) for fraction in fractions]
