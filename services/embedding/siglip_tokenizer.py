"""Turns a text into the input of SigLIP 2's text transformer.

The table of token embeddings has 790 MB. It stays in the memory-mapped weights file, so that a search reads
only the rows of its own tokens.
"""

from pathlib import Path

import ftfy
import numpy as np
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor

from passerby.shared.errors import BadInputError
from passerby.shared.geometry import Array

VOCABULARY_FILE_NAME = "tokenizer.model"
CONTEXT_LENGTH = 64
"""The model attends to the padding, so every text is padded to this many tokens."""


class SiglipTokenizer:
    """Reads the token embeddings in the file `weights`, and the vocabulary file beside it."""

    def __init__(self, weights: Path) -> None:
        vocabulary = weights.with_name(VOCABULARY_FILE_NAME).read_bytes()
        self._processor = SentencePieceProcessor(model_proto=vocabulary)
        self._table = safe_open(weights, "np").get_slice("text_model.embeddings.token_embedding.weight")

    def embed_tokens(self, text: str) -> Array:
        """Return float32 (64, channels) for `text`. Raises `BadInputError` if it has more tokens."""
        normalized_text = " ".join(ftfy.fix_text(text).lower().split())
        token_ids = self._processor.encode(normalized_text, add_eos=True)
        if len(token_ids) > CONTEXT_LENGTH:
            raise BadInputError(
                f"too many words: the text has {len(token_ids)} tokens, the limit is {CONTEXT_LENGTH}"
            )
        token_ids += [self._processor.pad_id()] * (CONTEXT_LENGTH - len(token_ids))
        return np.concatenate([self._table[token_id : token_id + 1] for token_id in token_ids])
