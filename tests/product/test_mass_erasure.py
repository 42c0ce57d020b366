"""The confirmation of a mass erasure, on the command line."""

import io
import json
import sys
import time
from contextlib import closing

import pytest

import passerby
from passerby.cli.main import main
from passerby.services.storage.store import Store
from scenes import populate_store

MASS_ERASURES = [("forget", "/"), ("retention", "0.00001")]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def store(tmp_path):
    """Four sources, /footage/a.mp4 to /footage/d.mp4, that were indexed a minute ago."""
    add_sources(tmp_path / "store", "abcd")
    return tmp_path / "store"


def add_sources(directory, names):
    indexed_at = time.time() - 60
    with closing(Store(directory, create=True)) as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: indexed_at)
        for name in names:
            populate_store(store, name, 1)


def get_state(store):
    """Return (source count, retention days, log entry count) for `store`."""
    with passerby.open(store) as archive:
        return len(archive.sources()), archive.retention(), len(archive.log())


@pytest.fixture
def run_cli(store, monkeypatch, capsys):
    def run_command(*arguments, stdin=None):
        monkeypatch.setattr(sys, "stdin", stdin or io.StringIO("y\n"))
        monkeypatch.setattr(sys, "argv", ["passerby", *arguments, "--store", str(store)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.mark.parametrize("command", MASS_ERASURES)
def test_a_mass_erasure_without_a_terminal_needs_yes(run_cli, store, command):
    status, _, stderr = run_cli(*command)
    assert status == 2
    assert "4 of the store's 4 sources" in stderr
    assert "--yes" in stderr
    assert get_state(store) == (4, 0, 0)
    assert run_cli(*command, "--yes")[0] == 0
    assert get_state(store)[0] == 0


@pytest.mark.parametrize("command", MASS_ERASURES)
def test_a_dry_run_lists_the_sources_and_changes_nothing(run_cli, store, command):
    status, stdout, stderr = run_cli(*command, "--dry-run", "--yes", "--json")
    assert status == 0
    assert {json.loads(line)["path"] for line in stdout.splitlines()} == {f"/footage/{n}.mp4" for n in "abcd"}
    assert "Would erase 4 sources" in stderr
    assert get_state(store) == (4, 0, 0)


@pytest.mark.parametrize("command", MASS_ERASURES)
def test_a_terminal_is_shown_the_count_and_the_default_is_no(run_cli, store, command):
    for answer in ("\n", "n\n", ""):
        status, _, stderr = run_cli(*command, stdin=Terminal(answer))
        assert status == 1
        assert "erases 4 sources" in stderr
        assert get_state(store) == (4, 0, 0)
    assert run_cli(*command, stdin=Terminal("y\n"))[0] == 0
    assert get_state(store)[0] == 0


@pytest.mark.parametrize("command", MASS_ERASURES)
def test_a_source_that_was_added_during_the_prompt_is_not_erased(run_cli, store, command):
    class SlowTerminal(Terminal):
        def readline(self):
            add_sources(store, "e")
            return "y\n"

    status, _, stderr = run_cli(*command, stdin=SlowTerminal())
    assert status == 2
    assert "1 more than the 4 confirmed" in stderr
    assert get_state(store) == (5, 0, 0)


def test_half_of_the_store_or_a_single_source_needs_no_confirmation(run_cli, store):
    assert run_cli("forget", "/footage/a.mp4", "/footage/b.mp4", "/footage/c.mp4")[0] == 2
    assert run_cli("forget", "/footage/a.mp4", "/footage/b.mp4")[0] == 0
    assert run_cli("forget", "/footage/c.mp4")[0] == 0
    assert run_cli("retention", "30")[0] == 0
    assert run_cli("forget", "/")[0] == 0
    assert get_state(store)[:2] == (0, 30)
