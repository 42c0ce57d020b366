"""What `anonymize` does to an output directory that already has files, and to a run with one bad file."""

import hashlib
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image
from passerby.services.anonymization import cached_detector, inspection, job, treatment_evaluation
from passerby.services.anonymization.output import Output
from passerby.shared.images import FILL_GREY
from passerby.shared.media.photo import read_photo
from passerby.shared.spreadsheet import to_csv
from scenes import BlockDetector, create_color_block, save_image, write_test_video

SCENE = paste_image(create_background(), create_color_block(0, 64, 200), 300, 100)
PERSON = (200, 330)
LEFT = (10, 10)
RIGHT = (10, 610)
ADD_LEFT = "a.png,add,0,0,20,20"
ADD_RIGHT = "a.png,add,600,0,640,20"
CLEAR_PERSON = "a.png,clear,250,50,420,350"


class Workspace:
    """An input directory with two photos, and the output directory of its runs."""

    def __init__(self, root):
        self.root = root
        self.input = root / "in"
        self.out = root / "out"
        self.files = root / "out/files"
        for name in ("a.png", "b.png"):
            save_image(self.input / name, SCENE)

    def run_anonymize(self, **options):
        self.report = audit.anonymize(self.input, out=self.out, **{"treatment": "box"} | options)
        return {file["file"]: file["status"] for file in self.report["files"] if file["status"] != "skipped"}

    def write_corrections(self, name, *rows):
        (self.root / name).write_text("\n".join(["file,action,x1,y1,x2,y2", *rows]))
        return self.root / name

    def is_covered(self, point, name="a.png"):
        return (read_photo(self.files / name).image[point] == FILL_GREY).all()

    def read_output_tree(self):
        return {path: path.read_bytes() for path in self.out.rglob("*") if path.is_file()}


@pytest.fixture
def workspace(plate_detector, tmp_path, monkeypatch):
    """Two photos, each with a red block that the detector takes for a person."""
    detector = BlockDetector({0: "person"})
    monkeypatch.setattr(cached_detector.Detr, "__init__", lambda self, device: None)
    monkeypatch.setattr(cached_detector.Detr, "detect", lambda self, images: detector.detect(images))
    return Workspace(tmp_path)


@pytest.mark.parametrize("name", ["report.html", "report.json", "names.csv", "redaction-log.html"])
def test_a_foreign_report_is_replaced_only_with_overwrite(workspace, name):
    workspace.run_anonymize(rename=True)
    (workspace.out / name).write_text("mine")
    before = workspace.read_output_tree()
    with pytest.raises(passerby.UsageError, match=f"{name}.*--overwrite"):
        workspace.run_anonymize(rename=True)
    assert workspace.read_output_tree() == before
    workspace.run_anonymize(rename=True, overwrite=True)
    assert (workspace.out / name).read_bytes() != b"mine"


@pytest.mark.parametrize("fault", ["path", "no media", "corrections", "box", "labels"])
def test_a_mistyped_input_creates_and_changes_nothing(workspace, fault):
    workspace.run_anonymize()
    before = workspace.read_output_tree()
    options = {}
    if fault == "path":
        workspace.input = workspace.root / "missing"
    elif fault == "no media":
        for photo in list(workspace.input.iterdir()):
            photo.unlink()
    elif fault == "labels":
        (workspace.input / "labels.csv").write_text("file,id,x1,y1,x2,y2\na.png,1,0,0,20,20", "utf-16")
    elif fault == "box":
        options["corrections"] = workspace.write_corrections("1.csv", "a.png,add,700,0,800,20")
    else:
        options["corrections"] = workspace.root / "missing.csv"
    with pytest.raises(passerby.BadInputError):
        workspace.run_anonymize(**options)
    assert workspace.read_output_tree() == before
    workspace.out = workspace.root / "new/out"
    with pytest.raises(passerby.BadInputError):
        workspace.run_anonymize(**options)
    assert not (workspace.root / "new").exists()


def test_a_correction_after_the_end_of_its_video_is_refused(workspace):
    write_test_video(workspace.input / "c.mp4", 1)
    (workspace.root / "1.csv").write_text("file,action,x1,y1,x2,y2,from,to\nc.mp4,add,0,0,20,20,0:12,0:30")
    with pytest.raises(passerby.BadInputError, match=r"line 2.*start=12 s is after the end"):
        workspace.run_anonymize(corrections=workspace.root / "1.csv")


def test_edits_and_deletions_survive_reruns_until_overwrite(workspace):
    workspace.run_anonymize()
    (workspace.files / "a.png").write_bytes(b"edited")
    (workspace.files / "b.png").unlink()
    assert workspace.run_anonymize() == {"a.png": "edited", "b.png": "deleted"}
    corrections = workspace.write_corrections("1.csv", ADD_LEFT)
    assert workspace.run_anonymize(corrections=corrections) == {"a.png": "outdated", "b.png": "deleted"}
    assert workspace.run_anonymize(rename=True) == {"a.png": "outdated", "b.png": "outdated"}
    assert "--overwrite" in workspace.report["files"][0]["reason"]
    assert {path.name: path.read_bytes() for path in workspace.files.iterdir()} == {"a.png": b"edited"}
    assert workspace.run_anonymize(overwrite=True) == {"a.png": "treated", "b.png": "treated"}
    assert workspace.is_covered(LEFT)
    assert not (workspace.out / "earlier").exists()


def test_an_upgrade_rewrites_only_unedited_files(workspace, monkeypatch):
    workspace.run_anonymize()
    (workspace.files / "a.png").write_bytes(b"edited")
    os.utime(workspace.files / "b.png", (1, 1))
    monkeypatch.setattr(job, "get_method", lambda: "newer")
    assert workspace.run_anonymize() == {"a.png": "edited", "b.png": "treated"}
    assert (workspace.files / "b.png").stat().st_mtime > 1


@pytest.mark.parametrize("step", ["publish", "retire"])
def test_a_kill_around_a_rename_is_not_taken_for_a_deletion(workspace, monkeypatch, step):
    workspace.run_anonymize()
    replace = Path.replace

    def replace_or_kill(source, target):
        if step == "publish" and source.name == ".draft":
            monkeypatch.setattr(Output, "_resolve_pending_entry", lambda self: None)  # a kill skips `finally`
            raise KeyboardInterrupt
        replace(source, target)
        if step == "retire" and Path(target).parent.name == "earlier":
            raise KeyboardInterrupt

    resolve_pending_entry = Output._resolve_pending_entry
    monkeypatch.setattr(Path, "replace", replace_or_kill)
    with pytest.raises(KeyboardInterrupt):
        workspace.run_anonymize(keep_audio=True)
    assert not (workspace.files / "a.png").exists()
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(Output, "_resolve_pending_entry", resolve_pending_entry)
    assert workspace.run_anonymize(keep_audio=True) == {"a.png": "treated", "b.png": "treated"}
    assert workspace.is_covered(PERSON)


def test_corrections_accumulate_until_their_file_withdraws_them(workspace):
    workspace.run_anonymize(corrections=workspace.write_corrections("1.csv", ADD_LEFT))
    workspace.run_anonymize(corrections=workspace.write_corrections("2.csv", ADD_RIGHT))
    (workspace.root / "1.csv").unlink()
    workspace.run_anonymize(keep_audio=True)
    assert (workspace.is_covered(LEFT), workspace.is_covered(RIGHT)) == (True, True)
    assert [Path(row["source"]).name for row in workspace.report["corrections"]] == ["1.csv", "2.csv"]
    workspace.run_anonymize(corrections=workspace.write_corrections("1.csv"))
    assert (workspace.is_covered(LEFT), workspace.is_covered(RIGHT)) == (False, True)
    assert "withdrawn: 1, for a.png" in workspace.report["warnings"][0]


def test_a_clear_does_not_carry_over_to_changed_content(workspace):
    corrections = workspace.write_corrections("1.csv", CLEAR_PERSON, ADD_LEFT)
    workspace.run_anonymize(corrections=corrections)
    os.utime(workspace.input / "a.png", (1, 1))
    workspace.run_anonymize()
    assert not workspace.is_covered(PERSON)
    save_image(
        workspace.input / "a.png", paste_image(create_background(), create_color_block(0, 64, 200), 305, 100)
    )
    for options in ({}, {"corrections": corrections}):
        workspace.run_anonymize(**options)
        assert (workspace.is_covered(PERSON), workspace.is_covered(LEFT)) == (True, True)
        assert "a.png has changed" in workspace.report["warnings"][0]
    workspace.run_anonymize(corrections=workspace.write_corrections("2.csv", CLEAR_PERSON))
    assert not workspace.is_covered(PERSON)
    assert workspace.report["warnings"] == []


def test_a_foreign_file_is_named_and_replaced_only_with_overwrite(workspace):
    workspace.run_anonymize()
    assert (workspace.report["foreign_files"], workspace.report["warnings"]) == ([], [])
    save_image(workspace.input / "c.png", SCENE)
    original = save_image(workspace.files / "c.png", SCENE).read_bytes()
    save_image(workspace.files / "raw/.d.png", SCENE)
    assert workspace.run_anonymize()["c.png"] == "failed"
    assert (workspace.files / "c.png").read_bytes() == original
    assert "published untreated: c.png, raw/.d.png" in workspace.report["warnings"][0]
    assert "raw/.d.png" in (workspace.out / "report.html").read_text()
    assert workspace.run_anonymize(overwrite=True)["c.png"] == "treated"
    assert workspace.report["foreign_files"] == ["raw/.d.png"]


def test_a_file_in_earlier_that_passerby_did_not_put_there_is_kept(workspace):
    workspace.run_anonymize()
    (workspace.out / "earlier").mkdir()
    (workspace.out / "earlier/a.png").write_bytes(b"mine")
    workspace.run_anonymize(keep_audio=True)
    assert [path.read_bytes() for path in (workspace.out / "earlier").iterdir()] == [b"mine"]


def test_an_output_whose_input_is_gone_moves_to_earlier(workspace):
    workspace.run_anonymize()
    (workspace.input / "b.png").unlink()
    assert workspace.run_anonymize() == {"a.png": "treated"}
    assert [path.name for path in (workspace.out / "earlier").iterdir()] == ["b.png"]


def write_format_0_output(workspace, corrections_reprs):
    """Write what version 0.1.0 left after `--treatment box`, with a placeholder for each output."""
    workspace.files.mkdir(parents=True)
    with closing(sqlite3.connect(workspace.out / ".ledger", isolation_level=None)) as ledger:
        ledger.execute("CREATE TABLE run (input BLOB NOT NULL, secret BLOB NOT NULL)")
        ledger.execute("CREATE TABLE written (name BLOB PRIMARY KEY, output BLOB UNIQUE, signature, record)")
        ledger.execute("INSERT INTO run VALUES (?, ?)", [os.fsencode(workspace.input.resolve()), b"secret"])
        for name, rows in corrections_reprs.items():
            path = save_image(workspace.input / name, SCENE)
            text = (
                f"('0.1.0', 3, ({path.stat().st_size}, {path.stat().st_mtime_ns}), Input(name='{name}', "
                f"path={path!a}, corrections=Corrections(rows={rows}), labelled={{}}, is_crop=False), "
                "Treatment(name='box', regions=(), random_share=0.0), "
                "('box', (), False, False, 'facebook/sam-vit-base', None))"
            )
            (workspace.files / name).write_bytes(b"format 0")
            record = json.dumps({"output": name, "notes": {"treatment": "box"}})
            signature = hashlib.sha256(text.encode()).hexdigest()
            ledger.execute(
                "INSERT INTO written VALUES (?, ?, ?, ?)", [name.encode()] * 2 + [signature, record]
            )


def test_a_format_0_directory_resumes_without_losing_edits_or_corrections(workspace):
    added = "(Correction(adds=True, box=(0.0, 0.0, 20.0, 20.0), start=0.0, end=inf),)"
    write_format_0_output(
        workspace, {"a.png": added, "b.png": "()", "c.png": "()", "d.png": "()", "e.png": "()"}
    )
    (workspace.out / "names.csv").write_bytes(to_csv(["original", "file"], [("a.png", "0123.png")]))
    edit_time = (workspace.out / ".ledger").stat().st_mtime + 1
    os.utime(workspace.files / "b.png", (edit_time, edit_time))
    (workspace.files / "c.png").unlink()
    (workspace.files / "e.png").unlink()  # the last entry of a run that left no report was never renamed
    expected = {
        "a.png": "outdated",
        "b.png": "edited",
        "c.png": "deleted",
        "d.png": "treated",
        "e.png": "treated",
    }
    assert workspace.run_anonymize() == expected
    assert (workspace.files / "a.png").read_bytes() == b"format 0"
    assert not (workspace.out / "names.csv").exists()
    corrections = workspace.write_corrections("1.csv", ADD_LEFT)
    assert workspace.run_anonymize(corrections=corrections) == expected | {"a.png": "treated"}
    assert workspace.is_covered(LEFT)


@pytest.mark.parametrize("error", [TypeError("mistyped tag"), OSError(5, "input/output error")])
def test_an_unexpected_error_fails_only_its_file(workspace, monkeypatch, error):
    treat_photo = job.treat_photo

    def treat_or_fail(detector, file, *arguments):
        if file.name == "a.png":
            raise error
        return treat_photo(detector, file, *arguments)

    def raise_error(*arguments):
        raise error

    (workspace.input / "labels.csv").write_text("file,id\na.png,1\nb.png,2")
    monkeypatch.setattr(job, "treat_photo", treat_or_fail)
    monkeypatch.setattr(inspection, "read_frames_at", raise_error)
    monkeypatch.setattr("passerby.services.anonymization.inputs.read_photo", raise_error)
    monkeypatch.setattr(treatment_evaluation, "attack_crops", lambda *arguments, **options: None)
    monkeypatch.setattr(treatment_evaluation, "find_photo_targets", raise_error)
    monkeypatch.setattr(job._AnonymizationJob, "_measure_written_files", lambda self, samples: None)
    assert workspace.run_anonymize() == {"a.png": "failed", "b.png": "treated"}
    assert workspace.report["problems"][0]["cause"] == f"{type(error).__name__}: {error}"
    assert [path.name for path in workspace.files.iterdir()] == ["b.png"]


def test_an_exception_of_the_progress_callback_cancels_the_run(workspace):
    write_test_video(workspace.input / "0.mp4", 1)

    def cancel_writing(stage, fraction):
        if stage == "Writing" and (workspace.out / ".draft").exists():
            raise RuntimeError("cancelled")

    with pytest.raises(RuntimeError, match="cancelled"):
        workspace.run_anonymize(progress=cancel_writing)
    assert not any(workspace.files.iterdir())


def test_a_box_without_an_identity_is_covered_and_a_misplaced_label_is_named(workspace):
    rows = ["file,id,x1,y1,x2,y2", "a.png,,0,0,20,20", "b.png,1,900,0,950,50", "c.png,2,0,0,20,20"]
    (workspace.input / "labels.csv").write_text("\n".join(rows))
    workspace.run_anonymize()
    assert (workspace.is_covered(LEFT), workspace.is_covered(LEFT, "b.png")) == (True, False)
    causes = {problem["name"]: problem["cause"] for problem in workspace.report["problems"]}
    assert "outside the image" in causes["b.png"]
    assert "no such file" in causes["c.png"]
