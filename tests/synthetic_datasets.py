"""Labelled people, objects and graphs, drawn or made from scikit-image's photos."""

import csv
import json

import cv2
import numpy as np
import skimage.data

from passerby.shared.images import resize_image
from scenes import CAT, CUP, WOMAN, save_image

COLORS = ["black", "white", "grey", "red", "pink", "orange", "yellow", "green", "blue", "purple", "brown"]


def draw_figure(person, shot):
    """Return a drawn figure whose clothing colors depend on `person`, and its background also on `shot`."""
    outfit = np.random.default_rng(person).integers(256, size=(2, 3))
    random = np.random.default_rng([person, shot])
    image = resize_image(random.integers(60, 200, (8, 4, 3), np.uint8), (64, 128)).copy()
    x = 32 + int(random.integers(-4, 5))
    cv2.circle(image, (x, 11), 8, (205, 160, 130), -1)
    cv2.rectangle(image, (x - 17, 19), (x + 17, 64), outfit[0].tolist(), -1)
    for left in (x - 14, x + 2):
        cv2.rectangle(image, (left, 64), (left + 12, 122), outfit[1].tolist(), -1)
    return (image + random.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8)


def recolor_woman(person, shot):
    """Return a crop of `WOMAN` whose clothing hue depends on `person`, and its framing also on `shot`."""
    left, top = np.random.default_rng(person).integers(20, size=2) + shot
    hsv = cv2.cvtColor(
        resize_image(WOMAN[top : top + 238, left : left + 156], (80, 128)), cv2.COLOR_RGB2HSV_FULL
    )
    hsv[56:, :, 0] += np.uint8(person * 37 % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def write_figures(directory, person_count, shot_count, draw=draw_figure, first=1):
    """Write `draw(person, shot)` images with Market-1501 names, and return `directory`.

    Identities are numbered from `first`, and each shot is from a different camera.
    """
    for person in range(first, first + person_count):
        for shot in range(shot_count):
            save_image(directory / f"{person:04}/{person:04}_c{shot + 1}s1_000_00.png", draw(person, shot))
    return directory


def write_objects(directory):
    """Write two crops of each of eight objects, one subdirectory per object, and return `directory`."""
    data = skimage.data
    grayscale_images = {
        name: np.dstack([getattr(data, name)()] * 3) for name in ("brick", "coins", "clock", "grass")
    }
    images_by_name = {
        "cat": CAT,
        "cup": CUP,
        "rocket": data.rocket(),
        "motorcycle": data.stereo_motorcycle()[0],
        **grayscale_images,
    }
    for name, image in images_by_name.items():
        for shot in range(2):
            save_image(
                directory / f"{name}/{shot}.png",
                resize_image(image, (160, 140))[10 * shot :, 20 * shot :][:128, :136],
            )
    return directory


def build_graph_json(*attributes):
    """Return the JSON of a scene graph with one person node that has `attributes`."""
    return json.dumps({"nodes": [{"id": "person", "attributes": attributes}], "edges": []})


def generate_attributes(person, shot, noise=0.25):
    """Return three garments of `person`. With probability `noise`, a color is random for this `shot`."""
    person_random = np.random.default_rng(person)
    random = np.random.default_rng([person, shot])
    colors = np.where(random.random(3) < noise, random.choice(COLORS, 3), person_random.choice(COLORS, 3))
    return [f"{color} {garment}" for color, garment in zip(colors, ("shirt", "pants", "shoes"), strict=True)]


def write_graphs(file, people, shots, describe=generate_attributes):
    """Write a CSV in cRID's format with the attributes `describe(person, shot)`, and return `file`."""
    rows = []
    for person in people:
        for shot in shots:
            camera = shot + 1
            graph = build_graph_json(*describe(person, shot))
            rows.append([f"{person:04}_c{camera}s1_000_00.png", person, camera, graph, "nan"])
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([["filename", "ID", "camera ID", "graph", "fixed_graph"], *rows])
    return file
