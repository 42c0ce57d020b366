"""Encodes a scene graph as a weighted bag of traits, such as "red shirt", with an optional learned metric."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from passerby.services.embedding.linear_metric import LinearMetric
from passerby.services.scene_graph.traits import BODY_REGIONS, GraphAttributes
from passerby.shared.geometry import Vectors

_MAX_TRAIT_COUNT = 1500

# Weights of the traits. A clothing item, and a detail of a body region, have the weight 1.
_SURROUNDING_WORD_WEIGHT = 0.1
_SURROUNDING_PHRASE_WEIGHT = 0.3
_PERSON_WORD_WEIGHT = 0.25
_PERSON_PHRASE_WEIGHT = 0.5
_ITEM_COLOR_WEIGHT = 0.4
_ANY_COLOR_WEIGHT = 0.7


@dataclass(frozen=True)
class TraitEncoder:
    """Maps graphs to vectors. `columns` gives each trait's column index, and `metric` is applied last."""

    columns: dict[str, int]
    metric: LinearMetric | None = None

    @classmethod
    def from_attributes(cls, graphs: Sequence[GraphAttributes]) -> Self:
        """Return an encoder without a metric, for the most frequent traits that two `graphs` share."""
        counts = Counter(trait for graph in graphs for trait in _compute_trait_weights(graph))
        common_traits = [trait for trait, count in counts.most_common(_MAX_TRAIT_COUNT) if count > 1]
        return cls({trait: column for column, trait in enumerate(common_traits or [""])})

    def __call__(self, graphs: Sequence[GraphAttributes]) -> Vectors:
        features = np.zeros((len(graphs), len(self.columns)), np.float32)
        for row, graph in enumerate(graphs):
            for trait, weight in _compute_trait_weights(graph).items():
                if trait in self.columns:
                    features[row, self.columns[trait]] = weight
        return self.metric(features) if self.metric else features


def _compute_trait_weights(graph: GraphAttributes) -> dict[str, float]:
    """Return the weight of each trait in `graph`.

    A describer may call one garment a shirt, a top or a jacket, so colors are also counted per body region.
    """
    weights: dict[str, float] = {}
    for attribute in graph.surroundings:
        for word in attribute.text.split():
            weights[f"beside {word}"] = _SURROUNDING_WORD_WEIGHT
        weights[f"beside: {attribute.text}"] = _SURROUNDING_PHRASE_WEIGHT

    colors_by_region: dict[str, list[str]] = {}
    for attribute in graph.person:
        for word in attribute.text.split():
            weights[f"word {word}"] = _PERSON_WORD_WEIGHT
        if not attribute.item:
            weights[f"says {attribute.text}"] = _PERSON_PHRASE_WEIGHT
            continue
        region = BODY_REGIONS[attribute.item]
        weights[attribute.item] = 1
        for detail in attribute.details:
            weights[f"{region}: {detail}"] = 1
        colors = list(attribute.colors)
        if not colors and attribute.item == "jeans":
            colors = ["blue"]
        for color in colors:
            weights[f"{color} {attribute.item}"] = _ITEM_COLOR_WEIGHT / len(colors) ** 0.5
        colors_by_region.setdefault(region, []).extend(colors)

    for region, colors in colors_by_region.items():
        for color in colors:
            weights[f"{region}: {color}"] = len(set(colors)) ** -0.5
        weights[f"{region}: any colour"] = _ANY_COLOR_WEIGHT if colors else 0.0
    return weights
