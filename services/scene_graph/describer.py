"""Generates scene graphs from images of people, with the backend that the settings select."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

from passerby.services.scene_graph import prompts, repair
from passerby.services.scene_graph.backend import MAX_RETRY_TOKENS, MAX_TOKENS, VlmBackend
from passerby.services.scene_graph.graph import SCHEMA, Node, SceneGraph
from passerby.services.scene_graph.traits import parse_attribute
from passerby.shared.config.describer import DescriberSettings
from passerby.shared.images import RgbImage
from passerby.shared.result_cache import ResultCache
from passerby.shared.runtime import hub, network

BATCH_SIZE = 8
_MAX_REPAIR_CHARACTERS = 3_000
_MIN_REPAIR_WORD_COUNT = 2


class DescriberBackend(Protocol):
    """The interface of a `Describer`, in this process or behind a client."""

    def get_cache_key(self) -> str: ...

    def describe_images(self, images: Sequence[RgbImage]) -> list[SceneGraph | None]: ...


class Describer:
    """Generates and repairs scene graphs with a vision-language model, which is loaded on first use."""

    def __init__(self, settings: DescriberSettings, device: network.DevicePreference) -> None:
        self._settings = settings
        self._device = device

    @property
    def min_seconds_per_image(self) -> float:
        """A lower bound on the time to describe one image, estimated without loading the model."""
        if self._settings.backend == "transformers" and network.choose_device(self._device) == "cpu":
            return 1.0
        return 0.0

    def get_cache_key(self) -> str:
        """Return a key that changes whenever the same image could give a different graph."""
        prompt_key = (
            prompts.QUESTIONS
            if self._settings.style == "questions"
            else (prompts.GRAPH_PROMPT, SCHEMA, MAX_RETRY_TOKENS)
        )
        settings_key = self._settings.model_dump(exclude={"timeout", "retries"})
        return repr((settings_key, hub.get_weights_mtimes(self._settings.model), prompt_key))

    def describe_images(self, images: Sequence[RgbImage]) -> list[SceneGraph | None]:
        """Return a graph for each of `images`, or None if the reply is truncated or cannot be repaired."""
        if self._settings.style == "questions":
            answers_by_image = self._backend.answer_questions(images, list(prompts.QUESTIONS.values()))
            return [prompts.build_graph_from_answers(answers) for answers in answers_by_image]
        replies = self._generate_replies([(image, prompts.GRAPH_PROMPT) for image in images])
        return self.repair_graphs(replies)

    def repair_graphs(self, texts: Sequence[str]) -> list[SceneGraph | None]:
        """Return the graph in each of `texts`, or None. The model rewrites those that do not parse."""
        graphs = [_try_parse_graph(text) for text in texts]
        unparsed_indices = [
            index
            for index, graph in enumerate(graphs)
            if graph is None and len(_extract_words(texts[index])) >= _MIN_REPAIR_WORD_COUNT
        ]
        if not unparsed_indices:
            return graphs
        requests = [
            (None, prompts.REPAIR_PROMPT + texts[index][:_MAX_REPAIR_CHARACTERS])
            for index in unparsed_indices
        ]
        for index, reply in zip(unparsed_indices, self._generate_replies(requests), strict=True):
            rewritten_graph = _try_parse_graph(reply)
            if rewritten_graph is not None:
                graphs[index] = _remove_hallucinations(rewritten_graph, texts[index])
        return graphs

    def _generate_replies(self, requests: Sequence[tuple[RgbImage | None, str]]) -> list[str]:
        """Return each complete reply, or "" for one that is truncated even at `MAX_RETRY_TOKENS`.

        A truncated graph would parse, and would understate what identifies the person.
        """
        replies = self._backend.generate_json(requests, SCHEMA, MAX_TOKENS)
        for index, request in enumerate(requests):
            if replies[index] is None:
                (replies[index],) = self._backend.generate_json([request], SCHEMA, MAX_RETRY_TOKENS)
        return [reply or "" for reply in replies]

    @cached_property
    def _backend(self) -> VlmBackend:
        if self._settings.backend == "server":
            from passerby.services.scene_graph.openai_server import OpenAiServer

            return OpenAiServer(self._settings)
        if self._settings.backend == "vllm":
            from passerby.services.scene_graph.vllm_engine import VllmEngine

            return VllmEngine(self._settings)
        from passerby.services.scene_graph.smolvlm import SmolVlm

        return SmolVlm(self._settings, network.choose_device(self._device))


def describe_with_cache(
    describer: DescriberBackend,
    images: Sequence[RgbImage],
    cache: ResultCache,
    report_progress: Callable[[int, int], None],
) -> list[SceneGraph | None]:
    """Return a graph or None for each of `images`, calling `describer` only for those not in `cache`.

    `report_progress` receives the number of images described so far, and the number to describe.
    """

    def describe_batch(batch: list[RgbImage]) -> list[bytes | None]:
        return [graph.to_json().encode() if graph else None for graph in describer.describe_images(batch)]

    encoded_graphs = cache.get_or_compute(
        describer.get_cache_key(), images, describe_batch, BATCH_SIZE, report_progress
    )
    return [repair.parse_graph(encoded.decode()) if encoded else None for encoded in encoded_graphs]


def _try_parse_graph(text: str) -> SceneGraph | None:
    try:
        return repair.parse_graph(text)
    except repair.GraphError:
        return None


def _extract_words(text: str) -> set[str]:
    """Return the distinct runs of letters in `text`, in lower case."""
    return set(re.findall(r"[^\W\d_]+", text.lower()))


def _remove_hallucinations(graph: SceneGraph, source_text: str) -> SceneGraph | None:
    """Return `graph` without the nodes and attributes that use a word absent from `source_text`.

    Return None if no remaining attribute describes a known item. A model that is asked for a graph invents
    one when the text holds none.
    """
    source_words = _extract_words(source_text) | {"person"}

    def is_grounded(phrase: str) -> bool:
        return _extract_words(phrase) <= source_words

    nodes = [
        Node(node.id, tuple(filter(is_grounded, node.attributes)))
        for node in graph.nodes
        if is_grounded(node.id)
    ]
    statements = [f"{attribute} {node.id}" for node in nodes for attribute in node.attributes]
    if not any(parse_attribute(statement).item for statement in statements):
        return None
    node_ids = {node.id for node in nodes}
    edges = [edge for edge in graph.edges if edge.source in node_ids and edge.target in node_ids]
    return SceneGraph(tuple(nodes), tuple(edges))
