"""One anonymization run: measure the risk, select a treatment, write the files, and measure those."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from passerby.services.anonymization import export, run_report, treatment_evaluation
from passerby.services.anonymization.annotations.writing import write_annotations
from passerby.services.anonymization.cached_detector import CachedDetector
from passerby.services.anonymization.correction_merge import merge_corrections
from passerby.services.anonymization.inputs import MAX_MEASURED_IMAGES, Inputs
from passerby.services.anonymization.inspection import inspect_written_frames
from passerby.services.anonymization.legacy_signatures import upgrade_signature
from passerby.services.anonymization.name_table import NameTable
from passerby.services.anonymization.output import Output, open_output
from passerby.services.anonymization.redaction_log import LOG_NAME, RedactionLog
from passerby.services.anonymization.regions import RegionRecorder
from passerby.services.anonymization.rendering import (
    AnonymizationInput,
    FileStatistics,
    VideoTreatment,
    treat_photo,
)
from passerby.services.anonymization.run_report import RunResults, WrittenFile
from passerby.services.anonymization.signatures import Signature, compute_request_hash, get_method
from passerby.services.anonymization.treatments import BOX, SILHOUETTE, Treatment
from passerby.services.anonymization.trimming import TimeRange
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.report import saving
from passerby.services.audit.report.contents import Report
from passerby.services.audit.report.verdict import MAX_UNMATCHED_FRACTION, compute_risk, explain_weak_evidence
from passerby.services.audit.requests import Anonymization
from passerby.services.audit.results import select_strongest
from passerby.shared import geometry
from passerby.shared.datasets.crops import Crops, load_crops
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.datasets.samples import (
    FROM_TRACKS,
    Dataset,
    Sample,
    sample_identities,
    sample_track_ends,
)
from passerby.shared.errors import BadInputError, GuardError, PasserbyError
from passerby.shared.images import get_image_size
from passerby.shared.media import files
from passerby.shared.media.photo import Photo
from passerby.shared.media.reading import (
    build_failure_outcome,
    open_media,
    validate_input_file,
)
from passerby.shared.media.writing import get_output_video_name
from passerby.shared.records import Outcome

_MIN_IDENTITY_COUNT = 50
"""With fewer identities, no treatment lighter than the silhouette is selected."""
_MAX_MEASURED_TRACK_CROPS = MAX_MEASURED_IMAGES // 5


def run_anonymization(context: JobContext, request: Anonymization) -> Report:
    """Write the treated files and the report of `request`.

    The returned report, which a server sends to clients, omits the contact sheet.
    """
    request.validate_paths()
    directory = saving.open_report_directory(request.out, overwrite=request.overwrite, inputs=request.inputs)
    if request.export:
        directory.check_replaceable([export.EXPORT_NAMES[request.export]])
    directory.check_replaceable([LOG_NAME])
    name_table = NameTable(request)
    detector = CachedDetector(context, request.targets, request.also)
    inputs = Inputs.from_request(
        request, context.path_validator, detector, context.start_stage("Checking the input")
    )
    with open_output(request.out, request.path, request.overwrite) as output:
        # If this run fails, the report and export of an earlier run must not be mistaken for its own.
        directory.write_files([], stale_pattern=rf"report\.(html|json)|{export.EXPORT_PATTERN}")
        corrections = merge_corrections(output.corrections, inputs, request.corrections)
        log = RedactionLog(output, request)
        results = _AnonymizationJob(context, request, inputs, detector, output, name_table).treat_files()
        results.corrections = corrections
        if request.export:
            directory.write_files([_export_regions(request.export, output, results)])
        report = run_report.build_report(request, inputs, results)
        log.finish_run(inputs, results, report)
        directory.write_files([(LOG_NAME, log.render_page())])
        sections = [*report.sections, *run_report.build_contact_sheet(results.review_items)]
        directory.write_files(replace(report, sections=sections).render_files(request.max_risk).items())
    return report


def _export_regions(format_name: str, output: Output, results: RunResults) -> tuple[str, bytes]:
    """Return the name and content of the export of the files that are written and up to date."""
    exported_files = [
        export.ExportedFile(file.output, file.statistics.is_video, output.get_regions(file.name))
        for file in sorted(results.written.values(), key=lambda file: file.output)
    ]
    labels = list(results.region_counts)
    return export.EXPORT_NAMES[format_name], export.export_regions(format_name, exported_files, labels)


class _ProgressError(PasserbyError):
    """Carries an exception of the progress callback, which cancels the job, past the per-file handlers."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class _AnonymizationJob:
    """The state of one run over `inputs`."""

    def __init__(
        self,
        context: JobContext,
        request: Anonymization,
        inputs: Inputs,
        detector: CachedDetector,
        output: Output,
        name_table: NameTable,
    ) -> None:
        self._context = context
        self._request = request
        self._inputs = inputs
        self._detector = detector
        self._output = output
        self._name_table = name_table
        self._results = RunResults()

    def treat_files(self) -> RunResults:
        """Write all files with ever heavier treatments, until their measured risk is within the limit."""
        results = self._results
        photo_samples = [sample for sample in self._inputs.samples if sample.frame is None]
        frame_samples = [sample for sample in self._inputs.samples if sample.frame is not None]
        self._evaluate_treatments(photo_samples)
        for treatment in self._list_treatments_to_write():
            results.treatment = treatment
            self._write_files(treatment)
            if results.treatment_results:
                self._measure_written_files(photo_samples)
            else:
                self._measure_written_files(frame_samples or self._sample_tracks())
            if results.after:
                risk = compute_risk(results.after.results)
                if risk <= self._request.limit:
                    break
                self._output.record_rejection(treatment.label, risk)
        self._context.report_progress("Checking", 0)
        inspect_written_frames(self._detector, results)
        results.foreign_files = self._output.find_foreign_files()
        return results

    def _evaluate_treatments(self, photo_samples: list[Sample]) -> None:
        """Measure the risk of `photo_samples` untreated and under each treatment, if their labels allow."""
        results = self._results
        if "people" not in self._request.targets:
            results.unmeasured_reason = "People are not among the targets, and stay visible."
            return
        results.unmeasured_reason = "Nobody is labelled in two images."
        with suppress(BadInputError):  # There are too few labels to measure anything.
            crops = self._load_crops(photo_samples)
            results.before = treatment_evaluation.attack_crops(self._context, crops, ranks_regions=True)
            results.treatment_results = treatment_evaluation.evaluate_treatments(
                self._context,
                self._detector,
                self._inputs.files,
                crops,
                results.before,
                self._request.treatment,
                self._request.style,
            )
            skipped_fraction = 1 - len(crops) / len(photo_samples)
            results.unmeasured_reason = self._explain_unmeasured_risk(results.before, skipped_fraction)

    def _explain_unmeasured_risk(self, baseline: Report, skipped_fraction: float) -> str:
        """Return why the attacks in `baseline` cannot select a treatment, or "" if they can.

        `skipped_fraction` is the fraction of the labelled samples that could not be read.
        """
        strongest = select_strongest(baseline.results)
        identity_count = strongest.identity_count
        if identity_count < _MIN_IDENTITY_COUNT or baseline.figures["unmatched"] > MAX_UNMATCHED_FRACTION:
            return (
                f"Only {identity_count} people are seen twice. It takes {_MIN_IDENTITY_COUNT}, "
                "and most of those labelled."
            )
        beats_chance = strongest.beats_chance_among(len(baseline.results))
        if not beats_chance or compute_risk(baseline.results) <= self._request.limit:
            return (
                "The attacks do not link even the untreated images by more than the limit, "
                "so they cannot judge a treatment."
            )
        return explain_weak_evidence(identity_count, skipped_fraction)

    def _list_treatments_to_write(self) -> Sequence[Treatment]:
        """Return the treatments to try, lightest first. The heaviest allowed one is always included."""
        results = self._results
        requested_name = self._request.treatment
        limit = self._request.limit
        candidates = treatment_evaluation.list_candidate_treatments(results.before)
        allowed = [treatment for treatment in candidates if requested_name in {"auto", treatment.name}]
        if results.unmeasured_reason:
            return [SILHOUETTE] if requested_name == "auto" else allowed[-1:]
        within_limit = [result.treatment for result in results.treatment_results if result.risk <= limit]
        rejected_labels = self._output.get_rejected_treatments(limit)
        lighter = [
            treatment
            for treatment in allowed[:-1]
            if treatment in within_limit and treatment.label not in rejected_labels
        ]
        return lighter + allowed[-1:]

    def _choose_file_treatment(self, file: AnonymizationInput, treatment: Treatment) -> Treatment:
        """Return `treatment`, or under "auto" a heavier one if `file` is not a labelled photo.

        A measurement on labelled photos says nothing about other files.
        """
        if "people" not in self._request.targets:
            return BOX
        if self._request.treatment != "auto":
            return treatment
        if file.path.suffix.lower() in files.VIDEO_SUFFIXES:
            return BOX
        return treatment if file.is_crop or file.labelled_boxes or treatment == BOX else SILHOUETTE

    def _write_files(self, treatment: Treatment) -> None:
        """Bring the output directory up to date for `treatment`, and record the outcome of each file."""
        results = self._results
        input_files = list(self._inputs.files.values())
        signatures = {
            file.name: self._compute_signature(file, self._choose_file_treatment(file, treatment))
            for file in input_files
        }
        self._upgrade_signatures(signatures)
        results.preserved = self._output.reconcile_files(signatures)
        results.written = {}
        results.outcomes = []
        if self._request.rename:  # Otherwise the modification times would reveal the original order.
            input_files.sort(key=lambda file: self._output.compute_alias(file.name))
        report_progress = self._context.start_stage("Writing")
        discovered_files = [self._inputs.discovered_files[file.path] for file in input_files]
        for discovered, to_overall_fraction in files.attach_progress_scales(discovered_files):
            file = self._inputs.files[discovered.path]

            def report_file_progress(fraction: float, convert: Callable = to_overall_fraction) -> None:
                try:
                    report_progress(convert(fraction))
                except Exception as error:
                    raise _ProgressError(error) from error

            report_progress(to_overall_fraction(0))
            if file.name in results.preserved:
                continue
            try:
                with convert_file_errors():
                    record = self._output.get_record(file.name)
                    if not record:
                        file_treatment = self._choose_file_treatment(file, treatment)
                        record = self._write_file(
                            file, file_treatment, signatures[file.name], report_file_progress
                        )
                results.written[file.path] = WrittenFile(
                    file.name,
                    self._output.files,
                    record["output"],
                    FileStatistics(**record["notes"]),
                    record.get("label_problem", ""),
                )
            except (BadInputError, GuardError) as error:
                results.outcomes.append(replace(build_failure_outcome(discovered, error), path=file.name))
            except _ProgressError as error:
                raise error.cause from None
        self._update_name_table()
        self._write_annotations()
        results.earlier_file_count = sum(path.is_file() for path in self._output.earlier.rglob("*"))

    def _write_annotations(self) -> None:
        """Write the annotation files for the images that have an output, and record their outcomes."""
        results = self._results
        root = self._inputs.dataset.root
        names = {root / name: Path(output).name for name, output in results.list_outputs()}
        results.annotations = write_annotations(self._output, root, self._inputs.annotations, names)
        results.preserved |= results.annotations.preserved
        results.outcomes += [
            Outcome(name, "failed", cause) for name, cause in results.annotations.errors.items()
        ]

    def _upgrade_signatures(self, signatures: dict[str, Signature]) -> None:
        """Migrate each ledger entry of format 0 whose input is still readable."""
        files_by_name = {file.name: file for file in self._inputs.files.values()}
        for entry in self._output.get_entries():
            file = files_by_name.get(entry.name)
            if entry.method is not None or not file:
                continue
            if state := self._inputs.versions[file.path].state:
                request_hash = signatures[entry.name].request_hash
                upgrade_signature(
                    self._output, entry, self._request, self._context.settings, file, state, request_hash
                )

    def _update_name_table(self) -> None:
        """Write `names.csv` under `rename`. Otherwise remove it, unless a preserved file has an alias."""
        rows = self._results.list_outputs()
        if self._request.rename:
            self._name_table.write_rows(rows)
        elif not any(self._output.compute_alias(name) in output for name, output in rows):
            self._name_table.remove_file()

    def _write_file(
        self,
        file: AnonymizationInput,
        treatment: Treatment,
        signature: Signature,
        report_progress: Callable[[float], None],
    ) -> dict[str, Any]:
        """Treat `file`, publish the result under `signature`, and return its ledger record."""
        request = self._request
        validate_input_file(self._inputs.discovered_files[file.path])
        if box_error := self._inputs.dataset.box_errors.get(file.path):
            raise BadInputError(f"a labelled box cannot be read, so its person may stay visible: {box_error}")
        output_name = self._choose_output_name(file)
        recorder = RegionRecorder()
        with self._output.open_draft() as draft:
            with (
                files.require_unchanged(file.path, self._inputs.versions[file.path].state),
                open_media(file.path) as media,
            ):
                if isinstance(media, Photo):
                    self._output.check_writable(output_name)
                    statistics = treat_photo(
                        self._detector, file, media, treatment, request.style, draft, recorder
                    )
                    label_problem = _find_box_outside_image(file, media)
                else:
                    if request.treatment == "auto":
                        treatment = BOX  # A moving silhouette shows gait, which no attack here measures.
                    time_range = TimeRange(request.start, request.end or math.inf)
                    video_treatment = VideoTreatment(
                        self._detector, file, treatment, request.style, time_range, recorder, report_progress
                    )
                    output_name = get_output_video_name(output_name)
                    self._output.check_writable(output_name)
                    suffix = Path(output_name).suffix
                    statistics = video_treatment.write_video(media, draft, suffix, request.keep_audio)
                    label_problem = (
                        _find_frame_past_end(file, statistics.frames) if time_range.is_whole else ""
                    )
            statistics.region_counts = dict(recorder.region_counts)
            self._output.store_regions(file.name, recorder.finish_record())
            record = {"output": output_name, "notes": asdict(statistics), "label_problem": label_problem}
            self._output.publish_draft(draft, file.name, output_name, signature, record)
        return record

    def _choose_output_name(self, file: AnonymizationInput) -> str:
        """Return the name of `file`, or under `rename` its alias. Only a media suffix is kept."""
        if not self._request.rename:
            return file.name
        alias = self._output.compute_alias(file.name)
        if file.keeps_directory:
            alias = Path(file.name).with_name(alias).as_posix()
        suffix = file.path.suffix.lower()
        return alias + suffix if suffix in files.PHOTO_SUFFIXES | files.VIDEO_SUFFIXES else alias

    def _compute_signature(self, file: AnonymizationInput, treatment: Treatment) -> Signature:
        input_sha256 = self._inputs.versions[file.path].sha256
        if file.path in self._inputs.dataset.box_errors:
            input_sha256 = ""  # No output matches, as for an input that cannot be read.
        request_hash = compute_request_hash(
            self._request, self._context.settings, file, input_sha256, treatment
        )
        return Signature(request_hash, get_method())

    def _sample_tracks(self) -> list[Sample]:
        """Return samples from both ends of each person track in the written videos, as one identity."""
        tracked_samples = [
            Sample(path, f"{written.name} {track_id}", box=(x1, y1, x2, y2), frame=frame_index)
            for path, written in self._results.written.items()
            for track_id, frame_index, (x1, y1, x2, y2) in written.statistics.tracks
        ]
        end_samples = list(sample_track_ends(tracked_samples).values())
        samples = list(sample_identities(end_samples, _MAX_MEASURED_TRACK_CROPS).values())
        if samples:
            self._inputs.dataset.notes.append(FROM_TRACKS)
        return samples

    def _measure_written_files(self, samples: list[Sample]) -> None:
        """Attack `samples` in the written files, and in the originals if that has not been done."""
        results = self._results
        results.after = None  # The measurement of a lighter treatment does not describe these files.
        samples = [
            sample
            for sample in samples
            if sample.path in results.written and results.written[sample.path].contains_sample(sample)
        ]
        with suppress(BadInputError):
            if not results.before:
                results.before = treatment_evaluation.attack_crops(self._context, self._load_crops(samples))
            treated_samples = [results.written[sample.path].locate_sample(sample) for sample in samples]
            results.after = treatment_evaluation.attack_crops(
                self._context, self._load_crops(treated_samples)
            )

    def _load_crops(self, samples: list[Sample]) -> Crops:
        report_progress = self._context.start_stage("Reading images")
        return load_crops(Dataset(self._request.path, ""), samples, report_progress)


def _find_box_outside_image(file: AnonymizationInput, photo: Photo) -> str:
    """Return a description of the first labelled box that covers no pixel of `photo`, or ""."""
    size = get_image_size(photo.image)
    for box in file.labelled_boxes.get(None, []):
        if not geometry.compute_intersections(geometry.to_boxes(box), geometry.get_frame_box(size)).any():
            return f"the box {box} lies outside the image, which is {size[0]} x {size[1]} pixels"
    return ""


def _find_frame_past_end(file: AnonymizationInput, frame_count: int) -> str:
    """Return a description of the last labelled frame if the video does not have it, or ""."""
    last_index = max((index for index in file.labelled_boxes if index is not None), default=0)
    if last_index >= frame_count:
        return f"frame index {last_index} is past the end of the video, which has {frame_count} frames"
    return ""
