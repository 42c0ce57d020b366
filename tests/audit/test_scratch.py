"""Scratch directories are private, and are deleted even after a kill."""

import subprocess
import sys

import numpy as np
import pytest

import passerby
from passerby import audit
from passerby.services.audit.scratch import open_scratch_directory, remove_stale_scratch_directories

KILLED_JOB = """
import os, pathlib, sys
from passerby.services.audit.scratch import open_scratch_directory
with open_scratch_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "crop.jpg").touch()
    os._exit(1)
"""


def test_the_next_audit_deletes_what_a_killed_job_left(tmp_path):
    job_directory = tmp_path / "out/.cache"
    subprocess.run([sys.executable, "-c", KILLED_JOB, job_directory], check=False)
    assert list(job_directory.glob("*/crop.jpg"))
    np.savez(tmp_path / "vectors.npz", vectors=np.eye(8), identities=np.arange(8) // 2)
    audit.model(tmp_path / "vectors.npz", out=tmp_path / "out", minutes=0)
    assert not job_directory.exists()


def test_a_running_jobs_directory_and_unrelated_files_are_kept(tmp_path):
    (tmp_path / "notes").mkdir()
    with open_scratch_directory(tmp_path) as directory:
        remove_stale_scratch_directories(tmp_path)
        assert directory.stat().st_mode & 0o777 == 0o700
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_a_job_directory_that_is_a_link_is_rejected_and_not_followed(tmp_path):
    target = tmp_path / "elsewhere/passerby-scratch-1"
    target.mkdir(parents=True)
    link = tmp_path / ".cache"
    link.symlink_to(target.parent)
    remove_stale_scratch_directories(link)
    assert target.exists()
    with pytest.raises(passerby.UsageError, match="is not a directory"), open_scratch_directory(link):
        pass
