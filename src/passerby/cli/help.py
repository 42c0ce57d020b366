"""Typer classes whose help omits Python types. The default classes print `--json <bool>` and `PATH <str>`."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


class Command(TyperCommand):
    """A command whose help shows no type for a flag or a positional argument."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    """A command group whose help shows no type for a flag or a positional argument."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _hide_types(parameters: list[Any]) -> None:
    """Empty the help's type column for the flags and positional arguments in `parameters`."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
        elif parameter.param_type_name == "argument":
            # Typer has no setting for this: an argument's metavar replaces its name, not its type.
            parameter.display_type_rich = lambda ctx: None
