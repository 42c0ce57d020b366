"""The split of a dataset into the rows that an attacker trains on and the rows that it is scored on.

No identity is in both.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from passerby.shared.datasets.samples import Sample
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import Array, BoolArray, Indices, Vectors
from passerby.shared.metrics import Labels

MIN_TRAINING_IDENTITIES = 8
"""An attacker is trained only if this many identities have at least two training images each."""
TOO_FEW_IDENTITIES_NOTE = f"Learning takes {2 * MIN_TRAINING_IDENTITIES} people with two images each."
_MIN_IDENTITIES_PER_CAMERA = 8
_VALIDATION_STRIDE = 3
"""One in this many training identities is held out for validation."""
_MAX_VALIDATION_IDENTITIES = 300
_NO_ROWS = np.empty(0, int)


@dataclass(frozen=True)
class Trial:
    """One split. `train` and `test` are dataset rows; `queries` and `gallery` are indices into `test`."""

    train: Indices
    test: Indices
    queries: Indices
    gallery: Indices


@dataclass(frozen=True)
class EvaluationProtocol:
    """The labels of a dataset's rows, and the trials in which attackers are trained and scored."""

    labels: Labels
    camera_groups: Array
    """int (N,). Rows with the same number have similar lighting, and are centered together."""
    full_trial: Trial
    """The trial that scores every query against the whole gallery."""
    trials: list[Trial]
    """`full_trial` alone, or two-fold cross-validation if it has no training rows and enough identities."""
    notes: list[str]
    """Caveats for the report."""
    unmatched_fraction: float
    """The fraction of the scored identities that have no query with a match in the gallery."""

    @classmethod
    def from_samples(cls, samples: list[Sample], noun: str = "person", use_training_set: bool = True) -> Self:
        """Return the protocol for `samples`. Raises `BadInputError` if no attack can be scored on them.

        Unless `samples` has both the roles query and gallery, each sample serves as both. `noun` is what
        messages call an identity. Samples with the role train are trained on only with `use_training_set`.
        """
        if not samples:
            raise BadInputError(f"no {noun} has an identity, so nothing can be measured")
        roles = np.array([sample.role for sample in samples])
        has_split = {"query", "gallery"} <= set(roles)
        if has_split:
            is_query = roles == "query"
            is_gallery = ~np.isin(roles, ("query", "train"))
        else:
            is_query = is_gallery = np.ones(len(samples), bool)
        labels, notes = _build_labels(samples, is_query, is_gallery, noun)
        identities = labels.identities
        is_scored = (is_query | is_gallery) & (identities >= 0)

        matched_identities = np.unique(identities[_find_matched_queries(labels, is_query, is_gallery)])
        if not len(matched_identities):
            raise BadInputError(
                f"no {noun} has a second image to be matched with, so nothing can be measured"
            )
        scored_identities = np.unique(identities[is_scored])
        if len(scored_identities) < 2:
            raise BadInputError(f"there is only one {noun}, so there is nobody to tell apart")
        unmatched_count = len(scored_identities) - len(matched_identities)
        if unmatched_count:
            notes.append(
                "Identities with nothing to be matched with, "
                f"which only serve to distract: {unmatched_count}."
            )

        train_rows = _NO_ROWS
        if has_split and use_training_set:
            train_rows = np.flatnonzero((roles == "train") & (identities >= 0))
        is_also_scored = np.isin(identities[train_rows], scored_identities)
        if is_also_scored.any():
            notes.append(
                f"Training images left out because their identity is also scored: {is_also_scored.sum()}."
            )
        train_rows = train_rows[~is_also_scored]
        if not _is_trainable(identities[train_rows]):
            train_rows = _NO_ROWS

        full_trial = _build_trial(train_rows, is_query, is_gallery)
        trials = [full_trial]
        if not len(train_rows) and len(matched_identities) >= 2 * MIN_TRAINING_IDENTITIES:
            in_first_fold = _select_first_fold(identities, matched_identities)
            trials = [
                _build_trial(np.flatnonzero(is_scored & ~in_fold), is_query & in_fold, is_gallery & in_fold)
                for in_fold in (in_first_fold, ~in_first_fold)
            ]
        cameras = np.array([sample.camera for sample in samples])
        camera_groups = _assign_camera_groups(cameras, roles == "train", identities)
        return cls(labels, camera_groups, full_trial, trials, notes, unmatched_count / len(scored_identities))

    @property
    def can_learn(self) -> bool:
        """Whether the trials have training rows."""
        return bool(len(self.trials[0].train))

    def find_trial_index(self, row: int) -> int:
        """Return the index in `trials` of the trial that tests the dataset's `row`."""
        return next(index for index, trial in enumerate(self.trials) if row in trial.test)

    def with_training_rows(self, rows: Indices) -> Self:
        """Return a protocol with one trial, which trains on `rows` and scores all other rows.

        If those have no match across cameras, matches within one camera count.
        """
        is_test = ~np.isin(np.arange(len(self.labels)), rows)
        if not _find_matched_queries(self.labels, is_test, is_test).any():
            labels = Labels(self.labels.identities, np.arange(len(is_test)))
            return replace(self, labels=labels).with_training_rows(rows)
        trial = _build_trial(rows, is_test, is_test)
        return replace(self, full_trial=trial, trials=[trial])

    def build_validation_trial(self, trial: Trial) -> Trial | None:
        """Return a split of the training rows of `trial` for tuning, or None if they are too few."""
        identities = self.labels.identities
        is_train = np.isin(np.arange(len(self.labels)), trial.train)
        matched_identities = np.unique(identities[_find_matched_queries(self.labels, is_train, is_train)])
        held_out_identities = matched_identities[::_VALIDATION_STRIDE][:_MAX_VALIDATION_IDENTITIES]
        is_held_out = np.isin(identities, held_out_identities) & is_train
        train_rows = np.flatnonzero(is_train & ~is_held_out)
        if len(held_out_identities) < 2 or not _is_trainable(identities[train_rows]):
            return None
        return _build_trial(train_rows, is_held_out, is_held_out)

    def subtract_camera_means(self, vectors: Vectors, rows: Indices | slice = slice(None)) -> Vectors:
        """Return `vectors`, which are those of the dataset's `rows`, minus the mean of each camera group.

        This needs no identities, so any attacker can do it.
        """
        groups = self.camera_groups[rows]
        vectors = vectors.astype(np.float32)
        for group in np.unique(groups):
            in_group = groups == group
            vectors[in_group] -= vectors[in_group].mean(0, dtype=float).astype(np.float32)
        return vectors

    def center_for_scoring(self, vectors: Vectors, rows: Indices) -> Vectors:
        """Return `subtract_camera_means(vectors, rows)`, with one more column for each camera group.

        Centering makes the vectors of one camera negatively correlated. Correct matches come from other
        cameras, so that alone would beat chance. The added columns cancel exactly that correlation.
        """
        vectors = self.subtract_camera_means(vectors, rows)
        membership = self.camera_groups[rows, None] == np.unique(self.camera_groups[rows])
        group_sizes = membership.sum(0)
        pair_counts = np.maximum(group_sizes * (group_sizes - 1), 1)
        corrections = np.vecdot(vectors, vectors) @ membership / pair_counts
        return np.hstack([vectors, membership * np.sqrt(corrections)], dtype=np.float32)


def _encode_as_integers(names: Array) -> Indices:
    """Return the index of each of the strings `names`, (N,), among their sorted distinct values."""
    return np.unique(names, return_inverse=True)[1]


def _build_labels(
    samples: list[Sample], is_query: BoolArray, is_gallery: BoolArray, noun: str
) -> tuple[Labels, list[str]]:
    """Return the integer identities and cameras of `samples`, and caveats about the cameras.

    A sample without an identity gets -1. A crop gets a camera number of its own if its camera is unknown,
    or if no query has a match in another camera.
    """
    identity_names = np.array([sample.identity for sample in samples])
    identities = np.where(identity_names == "", -1, _encode_as_integers(identity_names))
    cameras = np.array([sample.camera for sample in samples])
    crop_keys = np.array([f"{sample.path} {sample.frame} {sample.box}" for sample in samples])
    per_crop_cameras = len(samples) + _encode_as_integers(crop_keys)
    labels = Labels(identities, np.where(cameras == "", per_crop_cameras, _encode_as_integers(cameras)))
    if not _find_matched_queries(labels, is_query, is_gallery).any():
        note = f"No {noun} was seen by two cameras, so matches within one count. That flatters the attacker."
        return Labels(identities, per_crop_cameras), [note]
    if (cameras == "").all() and noun == "person":
        note = "The cameras are unknown, so matches within one count too. That can flatter the attacker."
        return labels, [note]
    return labels, []


def _find_matched_queries(labels: Labels, is_query: BoolArray, is_gallery: BoolArray) -> BoolArray:
    """Return whether each row is a query whose identity has a gallery row from another camera."""
    gallery_cameras: dict[int, set[int]] = {}
    for identity, camera in zip(labels.identities[is_gallery], labels.cameras[is_gallery], strict=True):
        gallery_cameras.setdefault(identity, set()).add(camera)
    has_other_camera = []
    for identity, camera in zip(labels.identities, labels.cameras, strict=True):
        cameras = gallery_cameras.get(identity, set())
        has_other_camera.append(any(other != camera for other in cameras))
    return is_query & np.array(has_other_camera) & (labels.identities >= 0)


def _is_trainable(identities: Array) -> bool:
    """Return whether at least `MIN_TRAINING_IDENTITIES` values repeat in `identities`, int (N,)."""
    image_counts = np.unique(identities, return_counts=True)[1]
    return (image_counts > 1).sum() >= MIN_TRAINING_IDENTITIES


def _build_trial(train_rows: Indices, is_query: BoolArray, is_gallery: BoolArray) -> Trial:
    """Return a trial whose test rows are shuffled, so that file order breaks no tie between neighbors."""
    test_rows = np.random.default_rng(0).permutation(np.flatnonzero(is_query | is_gallery))
    queries = np.flatnonzero(is_query[test_rows])
    gallery = np.flatnonzero(is_gallery[test_rows])
    return Trial(train_rows, test_rows, queries, gallery)


def _select_first_fold(identities: Array, matched_identities: Array) -> BoolArray:
    """Return whether each row of `identities`, int (N,), is in the first of two folds.

    That fold has a random half of `matched_identities`, a random half of the other identities, and the even
    rows that have no identity.
    """
    generator = np.random.default_rng(0)
    matched_half = generator.permutation(matched_identities)[::2]
    unmatched_half = generator.permutation(np.setdiff1d(identities, matched_identities))[::2]
    is_selected = np.isin(identities, np.concatenate([matched_half, unmatched_half]))
    is_even_row = np.arange(len(identities)) % 2 == 0
    return np.where(identities < 0, is_even_row, is_selected)


def _assign_camera_groups(cameras: Array, is_train: BoolArray, identities: Array) -> Array:
    """Return a group number, int (N,), for each combination of `cameras` and `is_train`.

    Groups with few distinct `identities` are merged into group -1, because their means would describe those
    people and not the camera.
    """
    groups = 2 * _encode_as_integers(cameras) + is_train
    group_identity_pairs = np.unique(np.stack([groups, identities]), axis=1)
    identity_counts = np.bincount(group_identity_pairs[0])
    return np.where(identity_counts[groups] >= _MIN_IDENTITIES_PER_CAMERA, groups, -1)
