// An image on which the user draws a box, by pointer or keyboard.
// A box is [x1, y1, x2, y2], in fractions of the image's width and height.

import { createElement } from "../core/dom.js";
import { toJpegUrl } from "../core/files.js";

const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYBOARD_STEP_FRACTION = 0.02;
const INITIAL_KEYBOARD_BOX = [0.3, 0.3, 0.7, 0.7];
/** A drag that is narrower or lower than this is a click, and draws no box. */
const MIN_DRAG_PIXELS = 4;

const clampValue = (value, min = 0, max = 1) => Math.min(Math.max(value, min), max);

export const scaleBox = ([x1, y1, x2, y2], scaleX, scaleY) => [x1 * scaleX, y1 * scaleY, x2 * scaleX, y2 * scaleY];

/** Position `element` over `box`, or hide it if `box` is null. */
function positionOutline(element, box) {
  element.hidden = !box;
  if (!box) return;
  const [x1, y1, x2, y2] = box;
  element.style.left = `${100 * x1}%`;
  element.style.top = `${100 * y1}%`;
  element.style.width = `${100 * (x2 - x1)}%`;
  element.style.height = `${100 * (y2 - y1)}%`;
}

export class BoxSelector {
  #selectionOutline = createElement("div", { className: "box", hidden: true });
  #objectOutline = createElement("div", { className: "box object", hidden: true });
  #imageElement = createElement("img", { alt: "", draggable: false });
  #selectedBox = null;
  /** The arguments of the last `showImage` call. */
  #shown = { image: null };
  #onBoxSelected;

  /** Build the selector in `element`. `onBoxSelected(pixelBox)` is called at the end of a drag, and on Enter. */
  constructor(element, onBoxSelected) {
    this.element = element;
    this.#onBoxSelected = onBoxSelected;
    element.append(this.#imageElement, this.#objectOutline, this.#selectionOutline);
    element.hidden = true;
    element.tabIndex = 0;
    element.role = "application";
    element.ariaLabel = "Image. Arrows move a box, Shift and arrows resize it, Enter searches for what is in it.";
    element.onpointerdown = (event) => this.#startDrag(event);
    element.onkeydown = (event) => this.#handleKey(event);
  }

  /**
   * Show `image`, which `query_images.js` documents, or nothing if it is null. `selectedBox` is in its pixels,
   * and `objectBox` in fractions. A call with the same arguments keeps a box that the user is drawing.
   */
  showImage(image, { selectedBox, objectBox } = {}) {
    if (image === this.#shown.image && selectedBox === this.#shown.selectedBox) return;
    this.#shown = { image, selectedBox };
    this.element.hidden = !image;
    if (!image) {
      this.#imageElement.removeAttribute("src");
      return;
    }
    this.#imageElement.src = toJpegUrl(image.preview ?? image.photo);
    this.element.style.setProperty("--aspect", image.width / image.height);
    positionOutline(this.#objectOutline, objectBox);
    this.#setBox(selectedBox?.length ? scaleBox(selectedBox, 1 / image.width, 1 / image.height) : null);
  }

  #confirmBox() {
    const { width, height } = this.#shown.image;
    this.#onBoxSelected(scaleBox(this.#selectedBox, width, height).map(Math.round));
  }

  #setBox(box) {
    this.#selectedBox = box;
    positionOutline(this.#selectionOutline, box);
  }

  /** Enter confirms the box. An arrow key creates or moves it, or resizes it while Shift is held. */
  #handleKey(event) {
    if (event.key === "Enter" && this.#selectedBox) {
      this.#confirmBox();
    } else if (event.key in ARROW_DIRECTIONS) {
      const [stepX, stepY] = ARROW_DIRECTIONS[event.key].map((sign) => KEYBOARD_STEP_FRACTION * sign);
      if (!this.#selectedBox) this.#setBox(INITIAL_KEYBOARD_BOX);
      else if (event.shiftKey) this.#resizeBox(stepX, stepY);
      else this.#moveBox(stepX, stepY);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** Move the bottom right corner by `stepX` and `stepY`. The box stays at least one step wide and high. */
  #resizeBox(stepX, stepY) {
    const [x1, y1, x2, y2] = this.#selectedBox;
    const right = clampValue(x2 + stepX, x1 + KEYBOARD_STEP_FRACTION);
    const bottom = clampValue(y2 + stepY, y1 + KEYBOARD_STEP_FRACTION);
    this.#setBox([x1, y1, right, bottom]);
  }

  /** Move the box by `stepX` and `stepY`, up to the edges of the image. */
  #moveBox(stepX, stepY) {
    const [x1, y1, x2, y2] = this.#selectedBox;
    const offsetX = clampValue(stepX, -x1, 1 - x2);
    const offsetY = clampValue(stepY, -y1, 1 - y2);
    this.#setBox([x1 + offsetX, y1 + offsetY, x2 + offsetX, y2 + offsetY]);
  }

  /** Draw a box from the position of the pointerdown event `startEvent` until the pointer is released. */
  #startDrag(startEvent) {
    if (startEvent.button) return; // not the primary button
    const { element } = this;
    const { left, top, width, height } = element.getBoundingClientRect();
    const getPosition = (event) => [
      clampValue((event.clientX - left) / width),
      clampValue((event.clientY - top) / height),
    ];
    const [startX, startY] = getPosition(startEvent);
    const previousBox = this.#selectedBox;
    element.setPointerCapture(startEvent.pointerId);
    element.onpointermove = (event) => {
      const [x, y] = getPosition(event);
      this.#setBox([Math.min(startX, x), Math.min(startY, y), Math.max(startX, x), Math.max(startY, y)]);
    };
    element.onpointerup = (event) => {
      element.onpointermove = null;
      element.onpointerup = null;
      const dragWidth = Math.abs(event.clientX - startEvent.clientX);
      const dragHeight = Math.abs(event.clientY - startEvent.clientY);
      if (Math.min(dragWidth, dragHeight) < MIN_DRAG_PIXELS) this.#setBox(previousBox);
      else this.#confirmBox();
    };
  }
}
