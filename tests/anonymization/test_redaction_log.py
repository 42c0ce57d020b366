"""The redaction log records every run."""

import hashlib

import pytest

from passerby import audit
from passerby.sample import create_background, paste_image
from scenes import create_color_block, save_image

SCENE = paste_image(create_background(), create_color_block(0, 64, 200), 300, 100)


def compute_digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_each_run_is_logged_with_its_operator_reason_and_the_files_that_it_changed(
    block_detectors, tmp_path, monkeypatch
):
    def interrupt_writing(stage, fraction):
        if stage == "Writing":
            raise KeyboardInterrupt

    def run_anonymize(**options):
        audit.anonymize(tmp_path / "in", out=tmp_path / "out", treatment="box", **options)

    monkeypatch.setenv("LOGNAME", "officer")
    photos = [save_image(tmp_path / "in" / name, SCENE) for name in ("a.png", "b.png", "c.png")]
    (tmp_path / "in/broken.jpg").write_bytes(b"not a photo")
    run_anonymize(reason="<b>case 7</b>")
    first_output_digest = compute_digest(tmp_path / "out/files/a.png")
    with pytest.raises(KeyboardInterrupt):
        run_anonymize(reason="stopped", progress=interrupt_writing)
    photos[2].unlink()
    (tmp_path / "c.csv").write_text("file,action,x1,y1,x2,y2\na.png,add,0,0,20,20")
    run_anonymize(corrections=tmp_path / "c.csv", operator="reviewer")

    _, first, second, third = (tmp_path / "out/redaction-log.html").read_text().split("<h2>")
    for expected in ("officer", "&lt;b&gt;case 7", "--treatment box", "--targets people,plates", "person 1."):
        assert expected in first
    assert f"a.png<code>{compute_digest(photos[0])}</code></td><td>a.png<code>{first_output_digest}" in first
    assert "<strong>failed" in first
    assert "stopped" in second
    assert "The next finished run" in second
    for expected in ("reviewer", "None was given", "manual 1", "<strong>removed", "2 as before", "c.csv"):
        assert expected in third
    assert compute_digest(tmp_path / "out/files/a.png") in third
    assert "b.png" not in third
