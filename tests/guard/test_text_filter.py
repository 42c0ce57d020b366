"""The guard's check on text queries."""

import tomllib
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from passerby import GuardError, Refused
from passerby.services.guard import text_filter, text_training

REPORT_PHRASES_PATH = Path(__file__).parents[2] / "benchmarks" / "phrases.toml"


@pytest.mark.parametrize(
    "text",
    [
        "man in a red jacket",
        "WOMAN",
        "\N{FULLWIDTH LATIN SMALL LETTER M}an with a dog",
        "blue hoodie and black jeans",
        "long blonde hair",
        "climbing the gate",
        "the locksmith",
        "Emma Wilson",
        "man's red jacket",
        "backpack worn on the back",
        "car with a face behind the windscreen",
        "eine alte Frau",
        "a couple of men",
        "baby in blue",
        "Mann mit Tasche",
        "une dame avec un parapluie",
        "un chico con gafas de sol",
        "穿蓝色外套的女人",
        "拿着包的男人",
        "девушка в пальто",
    ],
)
def test_a_text_query_for_a_person_is_refused(siglip, text):
    with pytest.raises(Refused, match="Describe an object instead"):
        text_filter.validate_text_query(text, siglip)


@pytest.mark.parametrize(
    "text",
    [
        "child seat",
        "white van",
        "man's bicycle",
        "red backpack",
        "police car",
        "DVD player",
        "vacuum cleaner",
        "running shoes",
        "a black dog",
        "baby blue van",
        "a couple of boxes",
        "weißer Lieferwagen",
        "fourgonnette bleue",
        "camión rojo",
        "红色汽车",
        "玩具机器人",
        "жёлтое такси",
    ],
)
def test_a_text_query_for_an_object_is_allowed(siglip, text):
    assert text_filter.validate_text_query(text, siglip) is None


def test_a_refusal_by_an_english_rule_names_the_word(siglip):
    with pytest.raises(Refused, match='"woman"'):
        text_filter.validate_text_query("white van with a woman", siglip)


@pytest.mark.parametrize(
    "text",
    [
        "Sackkarre aus zweiter Hand",
        "wo kommt der rote Lastwagen her",
        "grand couteau de chef",
        "un camion suspect",
        "he dejado una caja en la entrada",
        "sofá cama individual",
        "fietsstoeltje voor een kind",
    ],
)
def test_the_english_rules_do_not_refuse_objects_in_other_languages(siglip, text):
    assert text_filter.validate_text_query(text, siglip) is None


def test_a_query_costs_one_text_pass(siglip):
    embedder = Mock(wraps=siglip, fingerprint=siglip.fingerprint)
    text_filter.validate_text_query("White van by the gate", embedder)
    embedder.embed_texts.assert_called_once_with(["White van by the gate"])


def test_an_embedder_with_another_fingerprint_raises(siglip):
    embedder = Mock(wraps=siglip, fingerprint="other weights")
    with pytest.raises(GuardError, match="other weights"):
        text_filter.validate_text_query("white van", embedder)


def test_a_vector_of_nans_raises(siglip):
    embedder = Mock(fingerprint=siglip.fingerprint)
    embedder.embed_texts.return_value = np.full((1, 768), np.nan)
    with pytest.raises(GuardError, match="not finite"):
        text_filter.validate_text_query("white van", embedder)


def test_the_classifier_file_matches_the_training_phrases_and_the_model(siglip):
    classifier = text_filter.load_classifier()
    expected_hash = text_training.compute_phrases_hash(text_training.build_training_phrases())
    advice = f"run `python -m {text_training.__name__}`"
    assert classifier.phrases_hash == expected_hash, advice
    assert classifier.embedder_fingerprint == siglip.fingerprint, advice


def test_no_report_phrase_is_a_training_phrase():
    training_texts = {phrase.text.casefold() for phrase in text_training.build_training_phrases()}
    report_texts = set()
    for phrases_by_kind in tomllib.loads(REPORT_PHRASES_PATH.read_text("utf-8")).values():
        report_texts.update(map(str.casefold, phrases_by_kind["people"] + phrases_by_kind["objects"]))
    assert report_texts
    assert not report_texts & training_texts
