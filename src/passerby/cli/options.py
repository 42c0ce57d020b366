"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import passerby
from passerby.shared.media.files import expand_path

if TYPE_CHECKING:
    from passerby.archive import Archive

DEFAULT_STORE = Path("passerby-store")


def parse_path(value: str) -> Path:
    """Return `value` as a path with "~" expanded. Raises `BadParameter` if it is empty or invalid.

    Typer's default parser reads "" as the working directory and does not expand "~".
    """
    try:
        return Path(expand_path(value, "the path"))
    except passerby.UsageError as error:
        raise BadParameter(str(error)) from error


def make_path_option(metavar: str, help_text: str, **settings: Any) -> Any:
    """Return a Typer option that is parsed by `parse_path`. `settings` are passed to `Option`."""
    return Option(parser=parse_path, metavar=metavar, help=help_text, **settings)


Store = Annotated[Path, make_path_option("DIR", "The store's directory.", envvar="PASSERBY_STORE")]
Server = Annotated[str | None, Option(metavar="ADDRESS", help="Use a running service, with $PASSERBY_TOKEN.")]
Config = Annotated[Path | None, make_path_option("FILE", "Settings, in TOML.", envvar="PASSERBY_CONFIG")]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Out = Annotated[Path | None, make_path_option("DIR", "Write thumbnails and contact sheets here.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that passerby did not write, or that were edited since.")
]
Cache = Annotated[
    Path | None, make_path_option("DIR", "Cache results computed from images of people here, for reuse.")
]
Purpose = Annotated[str, Option(metavar="TEXT", help="The reason, which is recorded in the query log.")]
Embedder = Annotated[
    str | None,
    Option(
        metavar="MODEL",
        help="siglip, clip, hf-hub:NAME or local-dir:DIR for open_clip, or a training run.",
    ),
]

_FILTERS_PANEL = "Filters"
Camera = Annotated[
    str | None, Option(metavar="NAME", help="Only this camera.", rich_help_panel=_FILTERS_PANEL)
]
Source = Annotated[
    str | None,
    Option(metavar="SOURCE", help="Only this file, directory or source id.", rich_help_panel=_FILTERS_PANEL),
]
Label = Annotated[
    str | None,
    Option(metavar="LABEL", help='Only this label, such as "car".', rich_help_panel=_FILTERS_PANEL),
]
Color = Annotated[
    str | None,
    Option(metavar="NAME", help='Only this color, such as "red".', rich_help_panel=_FILTERS_PANEL),
]
After = Annotated[
    str | None,
    Option(
        metavar="TIME",
        help="Such as 2024-03-17 or 2024-03-17T15:30. Includes the whole day or minute that it names.",
        rich_help_panel=_FILTERS_PANEL,
    ),
]
Before = Annotated[
    str | None,
    Option(
        metavar="TIME",
        help="As for --after. Includes the whole day or minute that it names.",
        rich_help_panel=_FILTERS_PANEL,
    ),
]


def open_archive(
    store: Path, server: str | None, create: bool | None = False, config: Path | None = None, **settings: Any
) -> "Archive":
    """Connect to `server`, or open the local `store` if it is None.

    `create`, `config` and `settings` are passed to `passerby.open`. With a server, a setting other than None
    is a `UsageError`.
    """
    if server is None:
        return passerby.open(store, create=create, config=config, **settings)
    overrides = {name: value for name, value in settings.items() if value is not None}
    if overrides:
        raise passerby.UsageError(
            f"a server uses its own profile, vocabulary and embedder: --server excludes {overrides}"
        )
    return passerby.connect(server)
