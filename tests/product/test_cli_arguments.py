"""Help texts and the parsing of path arguments."""

import re
from importlib.metadata import version

import pytest
import typer

from commands import run_command
from passerby.cli.main import app


def list_commands(command, names=()):
    """Yield (names on the command line, command) for `command` and all of its subcommands."""
    yield names, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_commands(subcommand, (*names, name))


COMMANDS = dict(list_commands(typer.main.get_command(app)))


def test_version_is_the_installed_distributions():
    assert run_command("--version") == (0, f"passerby {version('passerby')}\n", "")


@pytest.mark.parametrize("names", COMMANDS, ids=" ".join)
def test_help_shows_no_python_type_and_overwrite_beside_out(names):
    result = run_command(*names, "--help")
    assert (result.status, "--help" in result.stdout, "bool" in result.stdout.lower()) == (0, True, False)
    assert re.findall(r"<[^>]*>", result.stdout) == []
    option_names = {name for parameter in COMMANDS[names].params for name in parameter.opts}
    assert ("--overwrite" in option_names) == ("--out" in option_names or names == ("demo",))


@pytest.mark.parametrize(
    "arguments",
    [
        ["index", "a.jpg", "--store", ""],
        ["check", "--store", ""],
        ["search", "--text", "cat", "--out", ""],
        ["sightings", "--out", ""],
        ["describe", "a.jpg", "--out", ""],
        ["describe", "a.jpg", "--cache", ""],
        ["anonymize", "a.jpg", "--out", ""],
        ["audit", "dataset", "", "--out", "report"],
        ["audit", "dataset", "crops", "--out", ""],
        ["train", "attacker", "--people", "", "--out", "run"],
        ["tune", "attacker", "--people", "crops", "--out", ""],
        ["demo", ""],
    ],
    ids=" ".join,
)
def test_an_empty_path_is_a_usage_error(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_command(*arguments)
    assert (result.status, "empty" in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_an_empty_store_variable_means_the_default_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PASSERBY_STORE", "")
    result = run_command("sources")
    assert (result.status, "passerby-store" in result.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_a_tilde_is_the_home_directory(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert run_command("sightings", f"--store=~/{store.name}", "--out=~/sheets").status == 0
    assert (tmp_path / "sheets/sheet-1.png").exists()
    assert not (tmp_path / "~").exists()
