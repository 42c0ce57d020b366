"""The `describe` command, which generates scene graphs of people."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from passerby.cli import options, output
from passerby.cli.output import format_count, print_message
from passerby.services.scene_graph.graph import SceneGraph
from passerby.shared.media.files import to_path_list
from passerby.shared.outputs import MANIFEST_NAME, OutputDirectory


def describe_people(
    paths: Annotated[
        list[str], Argument(metavar="PATH...", help="Images of one person each, or directories of them.")
    ],
    out: Annotated[
        Path | None, options.make_path_option("FILE", "Write JSON Lines here, for `audit --graphs`.")
    ] = None,
    overwrite: options.Overwrite = False,
    backend: Annotated[
        str | None, Option(metavar="NAME", help="transformers (the default), vllm or server.")
    ] = None,
    model: Annotated[str | None, Option(metavar="MODEL", help="The vision-language model.")] = None,
    url: Annotated[
        str | None, Option(metavar="URL", help="Send the images to this OpenAI-compatible server.")
    ] = None,
    style: Annotated[str | None, Option(metavar="NAME", help="questions (the default) or graph.")] = None,
    cache: options.Cache = None,
    server: options.Server = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Describe people as scene graphs: what they wear and carry."""
    from passerby.descriptions import describe

    lines = []
    failure_count = 0
    output_directory = _open_output_directory(out, overwrite, paths, config) if out else None
    descriptions = describe(
        paths, cache=cache, config=config, server=server, backend=backend, model=model, url=url, style=style
    )
    with output.show_progress_bar() as report_progress:
        for description in descriptions:
            report_progress(Path(description.file).name, description.done)
            if not description.graph:
                failure_count += 1
                print_message(f"failed: {description.file}: {description.problem}")
                continue
            lines.append(_format_line(description.file, description.graph))
            if as_json:
                print(lines[-1], flush=True)
            elif not out:
                _print_attributes(description.file, description.graph)
    if out and output_directory and lines:
        content = "".join(f"{line}\n" for line in lines).encode()
        output_directory.write_files([(out.name, content)])
    print_message(f"Described {format_count(len(lines), 'image')}; {failure_count} failed.")
    if failure_count:
        raise typer.Exit(1)


def _print_attributes(file: str, graph: SceneGraph) -> None:
    """Print `file` and the attributes of the person in its `graph`, on one line."""
    from passerby.services.scene_graph.traits import extract_attributes

    attributes = ", ".join(attribute.text for attribute in extract_attributes(graph).person)
    print(output.escape_control_characters(f"{file}: {attributes}"))


def _open_output_directory(
    out: Path, overwrite: bool, paths: list[str], config: Path | None
) -> OutputDirectory:
    """Return the directory of the file `out`. Raises `UsageError` if that file cannot be written."""
    from passerby.descriptions import find_photos

    inputs = [photo.path for photo in find_photos(map(Path, to_path_list(paths)))]
    if config:
        inputs.append(config)
    output_directory = OutputDirectory(
        out.parent,
        overwrite=overwrite,
        inputs=inputs,
        recognize=_is_describe_output,
        manifest_name=f".{out.name}{MANIFEST_NAME}",
    )
    output_directory.check_replaceable([out.name])
    return output_directory


def _is_describe_output(file: Path) -> bool:
    """Return whether every line of `file` is exactly as `describe` formats it. True for an empty file."""
    from passerby.services.scene_graph import repair

    with file.open("rb") as stream:
        for line in stream:
            try:
                record = json.loads(line)
                expected_line = _format_line(record["file"], repair.parse_graph(json.dumps(record["graph"])))
            except (ValueError, KeyError, TypeError, RecursionError, repair.GraphError):
                return False
            if line != f"{expected_line}\n".encode():
                return False
    return True


def _format_line(file: str, graph: SceneGraph) -> str:
    """Return the JSON Lines record for `file` and its `graph`, without a newline."""
    return json.dumps({"file": file, "graph": json.loads(graph.to_json())})
