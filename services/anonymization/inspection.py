"""Reads frames of the written files again, for the report's contact sheet and its count of people."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from passerby.services.anonymization.cached_detector import CachedDetector
from passerby.services.anonymization.rendering import REVIEW_ITEM_COUNT
from passerby.services.anonymization.run_report import ReviewItem, RunResults
from passerby.services.anonymization.treatment_evaluation import choose_sample_size
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.errors import BadInputError, GuardError
from passerby.shared.media.reading import read_frames_at


def inspect_written_frames(detector: CachedDetector, results: RunResults) -> None:
    """Add the review items to `results`, and count redetected people if the treatment evaluation has not."""
    frames = [
        (priority, time, path)
        for path, written in results.written.items()
        for priority, time in written.statistics.doubts
    ]
    review_frames = sorted(frames, reverse=True)[:REVIEW_ITEM_COUNT]
    redetection_frames = []
    if not results.treatment_results and detector.covers_people:
        redetection_frames = sample_evenly(frames, choose_sample_size(len(frames), are_crops=False))
    for path in dict.fromkeys(path for *_, path in review_frames + redetection_frames):
        # The file may have been moved since it was written.
        with suppress(BadInputError, GuardError), convert_file_errors():
            _inspect_file(
                detector,
                results,
                path,
                _get_priorities_by_time(review_frames, path),
                _get_priorities_by_time(redetection_frames, path),
            )
    results.review_items.sort(key=lambda item: -item.priority)


def _inspect_file(
    detector: CachedDetector,
    results: RunResults,
    path: Path,
    review_frames: dict[float, float],
    redetection_frames: dict[float, float],
) -> None:
    """Read the given frames of the output of `path`. Both mappings are from input time to review priority."""
    written = results.written[path]
    offset = written.statistics.first_frame_time
    input_times = {time - offset: time for time in review_frames | redetection_frames}
    with closing(read_frames_at(path, redetection_frames)) as originals:
        for output_time, image in read_frames_at(written.path, input_times):
            time = input_times[output_time]
            if time in review_frames:
                results.review_items.append(ReviewItem.from_frame(written, time, review_frames[time], image))
            if time in redetection_frames:
                _, original = next(originals)
                redetected_count, person_count = detector.count_redetected_people(original, image)
                results.redetected_count += redetected_count
                results.checked_person_count += person_count


def _get_priorities_by_time(frames: Sequence[tuple[float, float, Path]], path: Path) -> dict[float, float]:
    """Return the priority by time of those (priority, time, path) `frames` that belong to `path`."""
    return {time: priority for priority, time, frame_path in frames if frame_path == path}
