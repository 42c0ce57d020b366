import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from passerby.shared.errors import UsageError
from passerby.shared.outputs import MANIFEST_NAME, OutputDirectory
from passerby.shared.private_files import write_private


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir() if file.name != MANIFEST_NAME}


def write_outputs(directory, files, **options):
    OutputDirectory(directory, **options).write_files(files.items(), stale_pattern=r".*\.txt")


def test_a_rerun_replaces_its_outputs_and_removes_only_its_own_stale_ones(tmp_path):
    write_outputs(tmp_path, {"a.txt": b"1", "stale.txt": b"1", "edited.txt": b"1", "other.csv": b"1"})
    (tmp_path / "edited.txt").write_bytes(b"edit")
    (tmp_path / "foreign.txt").write_bytes(b"user")
    write_outputs(tmp_path, {"a.txt": b"2"}, overwrite=True)
    expected = {"a.txt": b"2", "edited.txt": b"edit", "foreign.txt": b"user", "other.csv": b"1"}
    assert read_files(tmp_path) == expected
    assert (tmp_path / "a.txt").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "cause"), [("edited.txt", "modified"), ("foreign.txt", "no record")])
def test_a_foreign_or_edited_file_is_replaced_only_with_overwrite(tmp_path, name, cause):
    write_outputs(tmp_path, {"a.txt": b"1", "edited.txt": b"1"})
    (tmp_path / name).write_bytes(b"user")
    before = read_files(tmp_path)
    with pytest.raises(UsageError, match=f"{name}.*{cause}.*--overwrite"):
        OutputDirectory(tmp_path).check_replaceable([name])
    with pytest.raises(UsageError, match=name):
        write_outputs(tmp_path, {"a.txt": b"2", name: b"2"})
    assert read_files(tmp_path) == before
    write_outputs(tmp_path, {name: b"2"}, overwrite=True)
    assert read_files(tmp_path) == {name: b"2"}


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
def test_the_target_of_a_link_is_never_written(tmp_path, create_link):
    target = tmp_path / "target"
    target.write_bytes(b"user")
    out = tmp_path / "out"
    out.mkdir()
    for name in ("a.txt", MANIFEST_NAME, ".b.txt.draft"):
        create_link(target, out / name)
    with pytest.raises(UsageError, match="--overwrite"):
        write_outputs(out, {"a.txt": b"1"})
    write_outputs(out, {"a.txt": b"1"}, overwrite=True)
    write_private(out / "b.txt", b"1")
    assert read_files(out) == {"a.txt": b"1", "b.txt": b"1"}
    assert target.read_bytes() == b"user"


def test_an_input_is_neither_replaced_nor_removed_even_with_overwrite(tmp_path):
    write_outputs(tmp_path, {"input.txt": b"1", "stale.txt": b"1"})
    options = {"inputs": [tmp_path / ".." / tmp_path.name / "input.txt"], "overwrite": True}
    with pytest.raises(UsageError, match="is an input"):
        write_outputs(tmp_path, {"input.txt": b"2"}, **options)
    write_outputs(tmp_path, {"input.txt": b"1"}, **options)
    write_outputs(tmp_path, {"a.txt": b"2"}, **options)
    assert read_files(tmp_path) == {"input.txt": b"1", "a.txt": b"2"}


def test_a_path_of_the_wrong_type_is_refused_even_with_overwrite(tmp_path):
    (tmp_path / "a.txt").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="not a regular file"):
        OutputDirectory(tmp_path, overwrite=True).check_replaceable(["a.txt"])
    with pytest.raises(UsageError, match="not a directory"):
        OutputDirectory(tmp_path / "file/out", overwrite=True).check_replaceable(["a.txt"])


def test_a_failure_while_generating_files_changes_and_creates_nothing(tmp_path):
    def generate_files():
        yield "a.txt", b"2"
        raise RuntimeError

    write_outputs(tmp_path, {"a.txt": b"1", "b.txt": b"1"})
    for directory in (tmp_path, tmp_path / "new/out"):
        with pytest.raises(RuntimeError):
            OutputDirectory(directory).write_files(generate_files(), stale_pattern=".*")
    assert read_files(tmp_path) == {"a.txt": b"1", "b.txt": b"1"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("rename_count", range(4))
def test_a_rerun_succeeds_after_a_kill_at_any_rename(tmp_path, rename_count):
    write_outputs(tmp_path, {"a.txt": b"1", "stale.txt": b"1"})
    process_id = os.fork()
    if process_id == 0:
        renames = []

        def replace_or_exit(source, target):
            if len(renames) == rename_count:
                os._exit(9)
            renames.append(target)
            os.replace(source, target)  # noqa: PTH105

        try:
            Path.replace = replace_or_exit
            write_outputs(tmp_path, {"a.txt": b"2", "b.txt": b"2"})
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == 9
    assert (tmp_path / "stale.txt").exists() or (tmp_path / "b.txt").exists()
    write_outputs(tmp_path, {"a.txt": b"3"})
    assert read_files(tmp_path) == {"a.txt": b"3"}


def test_content_is_recognized_only_for_a_file_without_a_manifest_entry(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"released")
    write_outputs(tmp_path, {"a.txt": b"1"}, recognize=lambda file: True)
    (tmp_path / "a.txt").write_bytes(b"edit")
    with pytest.raises(UsageError, match="modified"):
        write_outputs(tmp_path, {"a.txt": b"2"}, recognize=lambda file: True)


def test_concurrent_writers_keep_each_others_manifest_entries(tmp_path):
    names = [f"{index}.txt" for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: OutputDirectory(tmp_path).write_files([(name, b"1")]), names))
    write_outputs(tmp_path, dict.fromkeys(names, b"2"))
    assert read_files(tmp_path) == dict.fromkeys(names, b"2")
