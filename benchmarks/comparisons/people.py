"""Timings of person descriptions, audits and anonymization."""

import json
import tempfile
from itertools import chain, product
from pathlib import Path

from benchmarks import data
from benchmarks.measurement import measure_time
from passerby import audit
from passerby.services.scene_graph.prompts import QUESTIONS
from passerby.shared.config.describer import DescriberSettings
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.media.photo import read_photo


def describe_crops(crop_count: int, is_baseline: bool, answers_path: str) -> str:
    """Time the mean description of `crop_count` Market-1501 crops.

    The baseline calls `generate` for each question, and writes its answers to `answers_path`. It must run
    first: the product's run returns its agreement with those answers.
    """
    from passerby.services.scene_graph.smolvlm import SmolVlm

    model = SmolVlm(DescriberSettings(), "cpu")
    questions = list(QUESTIONS.values())
    images = [read_photo(path).image for path in sample_evenly(data.list_market_images("query"), crop_count)]
    model.answer_questions(images[:1], questions)
    if is_baseline:
        baseline_answers = []
        for image, question in product(images, questions):
            with measure_time(1 / crop_count):
                inputs = model._prepare_inputs([model._format_prompt(True, question.text)], [image])
                output = model._model.generate(
                    **inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
                )
                baseline_answers.append(model._select_option(output.logits[0][0], question))
        Path(answers_path).write_text(json.dumps(baseline_answers))
        return ""
    with measure_time(1 / crop_count):
        answers = list(chain.from_iterable(model.answer_questions(images, questions)))
    expected_answers = json.loads(Path(answers_path).read_text())
    match_count = sum(actual == expected for actual, expected in zip(answers, expected_answers, strict=True))
    return f"the same answers: {data.format_fraction(match_count, len(answers))}"


def audit_people(person_count: int) -> None:
    """Time an audit of four Market-1501 images of each of `person_count` people, after a warm-up."""
    with tempfile.TemporaryDirectory() as directory:
        for name, identity_count, weight in (("warm-up", 2, 0), ("timed", person_count, 1)):
            paths = data.sample_market_people("bounding_box_test", identity_count, 4)
            crops = data.create_link_directory(Path(directory, name), paths)
            with measure_time(weight):
                audit.dataset(crops, out=Path(directory, "out"), minutes=0)


def anonymize_file(file: str, output_directory: str) -> None:
    """Time anonymizing `file`, including the imports, the model loading and the report."""
    with measure_time():
        audit.anonymize(file, out=output_directory, targets="people")
