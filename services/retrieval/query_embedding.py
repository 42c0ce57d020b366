"""Turns a search query into the `Scorer` for the store's embedder, after the guard has checked it."""

from functools import cache

from passerby.services.embedding import siglip
from passerby.services.embedding.color_naming import ColorClassifier
from passerby.services.embedding.view_features import ViewFeatures
from passerby.services.embedding.zero_shot import ZeroShotLabeler
from passerby.services.guard import text_filter
from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.indexing.extractor import ExtractorBackend
from passerby.services.retrieval.requests import SearchQuery
from passerby.services.retrieval.scoring import instance
from passerby.services.retrieval.scoring.clip_scores import ClipImageScorer, ClipTextScorer
from passerby.services.retrieval.scoring.description import DescriptionScorer, DescriptionVocabulary
from passerby.services.retrieval.scoring.protocol import Scorer
from passerby.services.storage.vectors import VectorReader
from passerby.shared.errors import NotFoundError
from passerby.shared.geometry import Array
from passerby.shared.images import from_jpeg


class QueryEmbedder:
    """Embeds queries with `embedders`. `extractor` checks images, and `reader` reads stored sightings."""

    def __init__(self, embedders: StoreEmbedders, extractor: ExtractorBackend, reader: VectorReader) -> None:
        self._embedders = embedders
        self._extractor = extractor
        self._reader = reader
        self._get_labeler = cache(ZeroShotLabeler)
        self._get_color_classifier = cache(ColorClassifier)
        self._get_vocabulary = cache(DescriptionVocabulary)

    def create_scorer(self, query: SearchQuery) -> Scorer:
        """Return the scorer for `query`. Raises `Refused` if the guard rejects its text or an image."""
        if query.text is not None:
            return self.create_text_scorer(query.text)
        if query.like is not None:
            owners, examples = self._reader.read_view_features(sighting=query.like)
            if not owners:
                raise NotFoundError(f"the store has no sighting {query.like}")
            codes = self._reader.read_patch_codes([owner.view for owner in owners])
            return self._create_image_scorer(examples, codes)
        views = [view for example in query.examples for view in self._extractor.validate_query_image(example)]
        vectors, codes = self._embedders.extract_view_features(views)
        images = [from_jpeg(view.jpeg) for view in views]
        return self._create_image_scorer(ViewFeatures.from_images(images, vectors), codes)

    def create_text_scorer(self, text: str) -> Scorer:
        """Return the scorer for `text`. Raises `Refused` if it describes a person."""
        text_filter.validate_text_query(text, self._embedders.guard_embedder)
        embedder = self._embedders.get_search_embedder()
        if embedder.name == siglip.MODEL:
            return DescriptionScorer(embedder.embed_texts([text])[0], self._get_vocabulary(embedder))
        return ClipTextScorer(text, embedder, self._get_labeler(embedder))

    def _create_image_scorer(self, examples: ViewFeatures, codes: Array) -> Scorer:
        embedder = self._embedders.get_search_embedder()
        if embedder.name == siglip.MODEL:
            calibration = instance.choose_calibration(examples, self._get_labeler(embedder))
            return instance.InstanceScorer(examples, codes, calibration, self._get_color_classifier(embedder))
        return ClipImageScorer(examples)
