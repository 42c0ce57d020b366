"""The treatments, from lightest to heaviest. No treatment's output depends on a pixel that it covers."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from passerby.services.anonymization import mannequin
from passerby.services.anonymization.regions import PERSON_LABEL, Region, build_regions, regions_to_mask
from passerby.services.anonymization.targets import PersonInstance, RedactionTargets
from passerby.services.audit.requests import Style
from passerby.services.embedding import stripes
from passerby.services.perception.motion.motion_model import compute_pixel_difference
from passerby.services.redaction.person_regions import add_mask_margin
from passerby.shared import geometry
from passerby.shared.geometry import Array, Mask, Size
from passerby.shared.images import FILL_GREY, RgbImage, fill_boxes, get_image_size

_MASK_MARGIN_FRACTION = 0.025
"""Covered around a mask, as a fraction of the person's longer side: masks clip hair, hands and hems."""
_CARRIED_MARGIN_FRACTION = 0.05
_RANDOM_GRID_SHAPE = (8, 4)
"""The rows and columns of the cells that the random control treatment draws from."""

# Fractions of a standing person's height.
_CROWN_HEIGHT_FRACTION = 0.12
_MIN_CROWN_WIDTH_FRACTION = 0.06
_HEAD_BOX_HEIGHT_FRACTION = 0.15
_MIN_HEAD_ROWS_FRACTION = 0.2
_REGION_OVERLAP_FRACTION = 0.05


@dataclass(frozen=True)
class Treatment:
    """A way to cover people. Call it with an image and its targets."""

    name: str
    regions: tuple[str, ...] = ()
    """The body regions that are covered besides the head, as the audit names them."""
    random_fraction: float = 0.0
    """For control experiments only: the fraction of each box that is also covered, in random cells."""

    @property
    def needs_masks(self) -> bool:
        """Whether people must be segmented."""
        return self != BOX

    @property
    def label(self) -> str:
        """The name with its parameters, as reports and the ledger show it."""
        detail = f"{self.random_fraction:.0%} of the box" if self.random_fraction else ", ".join(self.regions)
        return f"{self.name} ({detail})" if detail and self != SILHOUETTE else self.name

    def __call__(self, image: RgbImage, targets: RedactionTargets, style: Style = "auto") -> RgbImage:
        """Return a copy of `image` with `targets` covered in `style`.

        "auto" fills everything with gray, except that the person of a crop is replaced by a figure.
        """
        size = get_image_size(image)
        draws_figures = style == "figure" or (style == "auto" and targets.is_crop and self != BOX)
        inpaints = draws_figures or style == "inpaint"
        regions = self.list_regions(targets, size)
        treated = fill_boxes(
            image, geometry.to_boxes([region.box for region in regions if region.mask is None])
        )
        if inpaints:
            blended = [region for region in regions if style != "auto" or region not in targets.fill_regions]
            mannequin.inpaint_mask(treated, regions_to_mask(blended, size))
        elif self.needs_masks:
            treated[regions_to_mask(regions, size)] = FILL_GREY
        # The person whose feet are lowest is nearest, and is drawn last.
        for person in sorted(targets.people, key=lambda person: person.box[3]):
            if draws_figures and person.is_confident and person.is_upright:
                mannequin.draw_mannequin(treated, person, self._select_rows(person) | (self == BOX))
        return treated

    def list_regions(self, targets: RedactionTargets, size: Size) -> list[Region]:
        """Return the regions of `targets` that this treatment covers in an image of `size`."""
        regions = list(targets.fill_regions)
        if self != BOX:
            for person in targets.people:
                regions.append(
                    Region(PERSON_LABEL, person.tile_box, person.score, self._compute_person_mask(person))
                )
            if self.regions:
                carried_boxes = geometry.expand_boxes(targets.carried_boxes, _CARRIED_MARGIN_FRACTION, 1)
                regions += build_regions(PERSON_LABEL, carried_boxes)
        elif targets.is_crop:
            regions.append(Region(PERSON_LABEL, geometry.get_frame_box(size)))
        else:
            regions += [
                Region(PERSON_LABEL, add_mask_margin(person.box), person.score) for person in targets.people
            ]
            regions += targets.frame_regions + build_regions(
                PERSON_LABEL, add_mask_margin(targets.carried_boxes)
            )
        return regions

    def _compute_person_mask(self, person: PersonInstance) -> Mask:
        """Return the pixels of `person.tile_box` that this treatment covers."""
        distances = cv2.distanceTransform((~person.body_mask).view(np.uint8), cv2.DIST_L2, 3)
        dilated_body = distances <= _MASK_MARGIN_FRACTION * geometry.get_sizes(person.box).max() + 1
        if not person.is_upright:
            # Body regions cannot be located on a person who sits, lies or is seen close up.
            return dilated_body
        mask = _compute_head_mask(person) | (dilated_body & self._select_rows(person))
        if self.random_fraction:
            generator = np.random.default_rng(np.frombuffer(person.box.tobytes(), np.uint32))
            cell_ranks = generator.permutation(np.prod(_RANDOM_GRID_SHAPE))
            is_drawn = cell_ranks < self.random_fraction * len(cell_ranks)
            cells = is_drawn.reshape(_RANDOM_GRID_SHAPE).view(np.uint8)
            slices = geometry.to_slices(geometry.to_crop_coordinates(person.box, person.tile_box))
            mask[slices] |= cv2.resize(cells, mask[slices].shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
        return mask

    def _select_rows(self, person: PersonInstance) -> Array:
        """Return bool (tile height, 1): the rows of a standing person's tile that are treated."""
        width, height = geometry.get_sizes(person.box)
        # 0 at the top of the box, and 1 at its bottom.
        positions = (np.arange(person.tile_size[1])[:, None] + person.tile_box[1] - person.box[1]) / height
        # A box that is wide for its height shows less of the body, so the head is a larger part of it.
        is_treated = positions <= max(_MIN_HEAD_ROWS_FRACTION, 0.5 * width / height)
        for region in self.regions:
            top, bottom = np.array(stripes.REGIONS[region]) / stripes.STRIPE_COUNT
            is_above_bottom = (positions <= bottom + _REGION_OVERLAP_FRACTION) | (bottom == 1)
            is_treated |= (positions >= top) & is_above_bottom
        return is_treated


HEAD = Treatment("head")
SILHOUETTE = Treatment("silhouette", tuple(stripes.REGIONS))
BOX = Treatment("box")


def create_targeted_treatment(regions: Sequence[str]) -> Treatment:
    """Return the treatment that covers the head and the body `regions`."""
    return Treatment("targeted", tuple(regions))


def compute_changed_fraction(original: RgbImage, treated: RgbImage) -> float:
    """Return the fraction of the pixels that differ between `original` and `treated`."""
    return cv2.countNonZero(compute_pixel_difference(original, treated)) / original[..., 0].size


def _compute_head_mask(person: PersonInstance) -> Mask:
    """Return a box around the head of a standing `person`, as a mask over their tile.

    It is a box because segmentation masks lose dark hair and hats against a dark background.
    """
    left, top, right, _ = person.box
    height = geometry.get_sizes(person.box)[1]
    crown_row_count = round(top + _CROWN_HEIGHT_FRACTION * height - person.tile_box[1])
    crown_columns = np.flatnonzero(person.body_mask[:crown_row_count].any(0)) + person.tile_box[0]
    if len(crown_columns) > _MIN_CROWN_WIDTH_FRACTION * height:
        left = crown_columns[0]
        right = crown_columns[-1]
    head_box = np.array([left, top, right, top + _HEAD_BOX_HEIGHT_FRACTION * height])
    return person.boxes_to_mask(geometry.expand_boxes(head_box, 0, _MASK_MARGIN_FRACTION * height))
