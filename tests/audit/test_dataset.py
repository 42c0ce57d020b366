"""`audit dataset`, and the evaluation protocol."""

import base64
import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image
from passerby.services.audit.attacks import Probe, run_attack
from passerby.services.audit.protocol import EvaluationProtocol
from passerby.shared.datasets.samples import Sample
from passerby.shared.images import from_jpeg
from scenes import CUP, WOMAN, save_image, write_test_video
from synthetic_datasets import draw_figure, generate_attributes, write_figures, write_graphs


@pytest.fixture(scope="module")
def large_dataset(tmp_path_factory):
    """A directory of 60 synthetic people with four images each."""
    return write_figures(tmp_path_factory.mktemp("large_dataset"), 60, 4)


def index_attacks_by_name(report):
    return {attack["name"]: attack for attack in report["attacks"]}


def write_label_table(file, image_paths, identities):
    """Write a CSV `file` that gives each of `image_paths` one of `identities`, and return `file`."""
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([["file", "identity"], *zip(image_paths, identities, strict=True)])
    return file


def test_the_command_reports_the_risk_and_fails_above_max_risk(large_dataset, tmp_path):
    command = [
        sys.executable,
        "-m",
        "passerby",
        "audit",
        "dataset",
        large_dataset,
        "--out",
        tmp_path,
        "--minutes",
        "0",
    ]
    process = subprocess.run([*command, "--max-risk", "0.1", "--json"], capture_output=True, text=True)
    report = json.loads(process.stdout)
    assert (process.returncode, report["verdict"]["level"], report["passed"]) == (1, "high", False)
    assert report == json.loads((tmp_path / "report.json").read_text())
    strongest = index_attacks_by_name(report)[report["strongest"]]
    assert strongest["map"] == max(attack["map"] for attack in report["attacks"])
    assert (
        report["chance"]["map"]
        < 0.1
        < 0.8
        < strongest["map_interval"][0]
        <= strongest["map"]
        <= strongest["map_interval"][1]
    )
    assert {"clip", "dinov2", "graphs and fusion"} == set(report["skipped"])
    assert {region["name"] for region in report["regions"][:2]} == {"upper body", "lower body"}
    assert {(file.name, file.stat().st_mode & 0o077) for file in tmp_path.iterdir()} == {
        ("report.json", 0),
        ("report.html", 0),
        (".passerby-outputs.json", 0),
    }


def test_shuffled_identities_score_at_chance(large_dataset, tmp_path, cache):
    image_paths = sorted(large_dataset.glob("*/*"))
    labels = write_label_table(
        tmp_path / "l.csv",
        image_paths,
        np.random.default_rng(0).permutation([path.parent.name for path in image_paths]),
    )
    report = audit.dataset(labels, out=tmp_path, minutes=0, cache=cache, max_risk=0.05)
    assert all(
        attack["map"] == pytest.approx(attack["chance"]["map"], abs=0.02) for attack in report["attacks"]
    )
    assert (report["verdict"]["level"], report["passed"]) == ("low", True)


@pytest.mark.parametrize(
    ("person_count", "missing_count", "level"), [(40, 0, "low"), (4, 0, "unclear"), (40, 30, "unclear")]
)
def test_blank_images_are_low_risk_only_if_there_are_enough_and_few_are_missing(
    tmp_path, person_count, missing_count, level
):
    files = [
        save_image(tmp_path / f"{n}.png", np.full((128, 64, 3), 124, np.uint8))
        for n in range(3 * person_count)
    ]
    missing_files = [f"missing-{n}.png" for n in range(missing_count)]
    files += missing_files
    report = audit.dataset(
        write_label_table(tmp_path / "l.csv", files, np.arange(len(files)) // 3),
        out=tmp_path,
        minutes=0,
        max_risk=0.05,
    )
    assert (report["verdict"]["level"], report["passed"]) == (level, level == "low")
    assert [problem["name"] for problem in report["problems"]] == missing_files


@pytest.mark.parametrize(
    ("create_input", "cause"),
    [
        (lambda directory: write_figures(directory, 5, 1), "no person has a second image"),
        (lambda directory: save_image(directory / "cup.png", CUP).parent, "no people were found"),
        (lambda directory: directory, "does not exist"),
        (
            lambda directory: write_label_table(directory.with_suffix(".csv"), ["a.png", "b.png"], [1, 1]),
            "a.png: no such file",
        ),
    ],
)
def test_unmeasurable_input_is_rejected_and_leaves_no_report(tmp_path, create_input, cause):
    with pytest.raises(passerby.BadInputError, match=cause):
        audit.dataset(create_input(tmp_path / "in"), out=tmp_path / "out", minutes=0)
    assert not (tmp_path / "out").exists()


def test_no_identity_is_both_trained_on_and_scored():
    roles = {"train": range(20), "query": range(18, 40), "gallery": range(18, 40)}
    split = [
        Sample(None, str(identity), f"{role}{n}", role)
        for role, identities in roles.items()
        for identity in identities
        for n in range(2)
    ]
    for samples, fold_count in ((split, 1), ([Sample(n, str(n // 3)) for n in range(90)], 2)):
        protocol = EvaluationProtocol.from_samples(samples)
        assert len(protocol.trials) == fold_count
        for trial in (*protocol.trials, protocol.build_validation_trial(protocol.trials[0])):
            trained = set(protocol.labels.identities[trial.train])
            scored = set(protocol.labels.identities[trial.test])
            assert len(trained) >= 8
            assert not trained & scored


def test_centering_each_camera_does_not_lift_noise_above_chance():
    protocol = EvaluationProtocol.from_samples([Sample(n, str(n // 4), str(n % 2)) for n in range(48)])
    noise = np.random.default_rng(0).normal(size=(40, 48, 256))
    results = [run_attack("", "", protocol, Probe(protocol, vectors)).scores for vectors in noise]
    assert np.mean([scores.map for scores in results]) == pytest.approx(results[0].chance, abs=0.01)


def test_fusion_beats_two_branches_with_complementary_information(tmp_path):
    def draw_identical_pairs(person, image_index):
        return draw_figure(person // 2, 100 * person + image_index)

    def describe_by_parity(person, image_index):
        return generate_attributes(person % 2, image_index, noise=0)

    write_figures(tmp_path / "people", 60, 3, draw_identical_pairs)
    graphs = write_graphs(tmp_path / "g.csv", range(1, 61), range(3), describe_by_parity)
    report = audit.dataset(tmp_path / "people", graphs=graphs, out=tmp_path, minutes=0)
    assert report["fusion"]["over"] == "probe"
    assert report["fusion"]["gain_interval"][0] > 0


def test_crids_fusion_runs_as_a_named_attack(figures, tmp_path, cache):
    graphs = write_graphs(tmp_path / "g.csv", range(1, 17), range(3))
    report = audit.dataset(figures, graphs=graphs, crid=True, out=tmp_path, cache=cache, minutes=0)
    assert (
        index_attacks_by_name(report)["crid"]["map"] > index_attacks_by_name(report)["crid"]["chance"]["map"]
    )


def test_a_full_report_is_escaped_and_self_contained_and_shows_people_only_on_request(
    figures, tmp_path, cache
):
    people = shutil.copytree(figures, tmp_path / "<img src=x>")
    for directory in people.iterdir():
        directory.rename(directory.with_name(f"<script>$\\frac{directory.name}$"))
    graphs = write_graphs(tmp_path / "g.csv", range(1, 17), range(3))
    plots_per_report = []
    for show_people in (False, True):
        report = audit.dataset(
            people, graphs=graphs, out=tmp_path, cache=cache, minutes=60, show_people=show_people
        )
        page = (tmp_path / "report.html").read_text()
        assert {"colour", "probe", "dinov2", "clip", "graph-traits", "fusion"} <= set(
            index_attacks_by_name(report)
        )
        assert all(text in page for text in ("lower bound", "UMAP", "AttnLRP", "&lt;script&gt;"))
        assert not re.search(r'<script|<img src|(src|href)="(?!data:|#)', page)
        plots_per_report.append({base64.b64decode(data) for data in re.findall(r'base64,([^"]+)', page)})
    hidden = plots_per_report[0] - plots_per_report[1]
    shown = plots_per_report[1] - plots_per_report[0]
    # Without people: heat maps on gray. With people: heat maps on images, and the images most at risk.
    assert (len(hidden), len(shown)) == (1, 2)
    assert all(from_jpeg(png).ndim == 3 for png in shown)


def test_tracks_serve_as_identities_in_unlabelled_video(tmp_path):
    second_person = np.ascontiguousarray(WOMAN[:, ::-1, ::-1])
    write_test_video(
        tmp_path / "a.mp4",
        2.5,
        (WOMAN, lambda t: (20 + 25 * t, 80)),
        (second_person, lambda t: (440 - 25 * t, 90)),
    )
    report = audit.dataset(tmp_path / "a.mp4", out=tmp_path / "out", minutes=0)
    assert (report["attacks"][0]["identities"], report["attacks"][0]["map"]) == (2, 1)
    assert "flatters the attacker" in " ".join(report["notes"])
    assert "too small" in report["verdict"]["reason"]


def test_unlabelled_photos_report_people_with_unique_attributes(tmp_path):
    for person in range(3):
        save_image(
            tmp_path / f"in/{person:04}_c1s1_000_00.png", paste_image(create_background(), WOMAN, 200, 80)
        )
    outfits = [["red shirt", "jeans"], ["jeans", "maroon t-shirt"], ["green shirt", "jeans"], ["blue coat"]]
    graphs = write_graphs(tmp_path / "g.csv", range(4), [0], lambda person, _: outfits[person])
    report = audit.dataset(tmp_path / "in", graphs=graphs, unlabelled=True, out=tmp_path, max_risk=0.5)
    assert (report["singled_out"]["alone"], report["strongest"], report["passed"]) == (1, None, False)
    unrelated_graphs = write_graphs(tmp_path / "others.csv", [7], [0])
    with pytest.raises(passerby.BadInputError, match="describes an image in the dataset"):
        audit.dataset(tmp_path / "in", graphs=unrelated_graphs, unlabelled=True, out=tmp_path)
