"""The entry point of the command line: registers the commands, and maps errors to exit statuses."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import passerby
from passerby.cli import (
    anonymize_command,
    audit_commands,
    describe_command,
    options,
    query_commands,
    server_commands,
    store_commands,
    training_commands,
)
from passerby.cli.help import Command, Group
from passerby.cli.output import escape_unencodable_output, print_message
from passerby.search_outputs import check_search_directory

_EXIT_FAILURE = 1
_EXIT_USAGE_ERROR = 2
_EXIT_REFUSED = 3
_EXIT_INTERRUPTED = 130
_DEFAULT_DEMO_DIRECTORY = Path("passerby-sample")

app = typer.Typer(
    help="Find objects in footage, never people.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    cls=Group,
)


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if is_requested:
        print(f"passerby {passerby.__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Declare the options that precede a command. Their callbacks do the work."""


def run_demo(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", parser=options.parse_path, help="The directory for the sample, store and hits."
        ),
    ] = _DEFAULT_DEMO_DIRECTORY,
    overwrite: options.Overwrite = False,
) -> None:
    """Generate a small sample of footage, index it and search it."""
    from passerby.sample import write_sample

    store = folder / "store"
    hits_directory = folder / "hits"
    check_search_directory(hits_directory, overwrite=overwrite)
    sample_files = write_sample(folder / "footage", overwrite=overwrite)
    store_commands.index_files([str(file) for file in sample_files], store)
    print_message('Searching for "a cup of coffee":')
    query_commands.search_store(
        text="a cup of coffee", limit=3, store=store, out=hits_directory, clips=1, overwrite=overwrite
    )
    print_message(f'The hits and a clip are in {hits_directory}. Searching for "a woman in orange":')
    try:
        query_commands.search_store(text="a woman in orange", store=store)
    except passerby.Refused as refusal:
        print_message(f"refused: {refusal}")


# The help lists the commands in this order.
_COMMANDS: dict[str, Callable[..., None]] = {
    "index": store_commands.index_files,
    "search": query_commands.search_store,
    "sightings": query_commands.list_sightings,
    "sources": query_commands.list_sources,
    "forget": store_commands.forget_sources,
    "log": query_commands.show_query_log,
    "clock": store_commands.correct_clock,
    "retention": store_commands.configure_retention,
    "check": store_commands.check_store,
    "reembed": store_commands.reembed_store,
    "describe": describe_command.describe_people,
    "anonymize": anonymize_command.anonymize_files,
    "serve": server_commands.serve_store,
    "demo": run_demo,
}
for command_name, command_function in _COMMANDS.items():
    app.command(command_name, cls=Command)(command_function)
app.add_typer(audit_commands.audit_app, name="audit")
app.add_typer(training_commands.train_app, name="train")
app.add_typer(training_commands.tune_app, name="tune")
app.add_typer(server_commands.token_app, name="token")


class _StderrLogHandler(logging.Handler):
    """Prints each log message on standard error, with control characters escaped."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def main() -> None:
    """Run the command in `sys.argv` and exit. An expected error is printed without a traceback."""
    escape_unencodable_output()
    logger = logging.getLogger("passerby")
    logger.handlers = [_StderrLogHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        app()
    except SystemExit as system_exit:
        if system_exit.code == _EXIT_INTERRUPTED:
            print_message("Stopped. Completed work is kept: run the command again to resume.")
        raise
    except passerby.Refused as refusal:
        print_message(f"refused: {refusal}")
        sys.exit(_EXIT_REFUSED)
    except (passerby.PasserbyError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(_EXIT_USAGE_ERROR if isinstance(error, passerby.UsageError) else _EXIT_FAILURE)
