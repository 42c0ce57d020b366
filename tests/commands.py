"""Runs the command line in the test's process, and reads directory trees for comparison."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from passerby.cli.main import main


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_command(*arguments):
    """Run `passerby` with `arguments`, and return its exit status and captured output."""
    with (
        patch.object(sys, "argv", ["passerby", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    return CommandResult(exit_info.value.code, stdout.getvalue(), stderr.getvalue())


def read_tree(directory):
    """Return the content of every file under `directory`, by relative path."""
    files = [file for file in directory.rglob("*") if file.is_file()]
    return {str(file.relative_to(directory)): file.read_bytes() for file in files}
