"""The `serve` command, and the `token` commands that control access to the service."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from passerby.cli import options, output
from passerby.cli.help import Command, Group
from passerby.cli.output import print_message

if TYPE_CHECKING:
    from passerby.services.gateway.tokens import TokenRegistry

token_app = typer.Typer(
    help="Manage the service's access tokens, on the machine that has the store.",
    no_args_is_help=True,
    cls=Group,
)

TokenName = Annotated[str, Argument(metavar="NAME", help="The name of the token's user.")]


def serve_store(
    store: options.Store = options.DEFAULT_STORE,
    port: Annotated[
        int | None, Option(metavar="PORT", help="The gRPC port, on loopback. The default is 9000.")
    ] = None,
    root: Annotated[
        list[Path] | None, options.make_path_option("DIR", "Let clients use files under this directory.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Join this Ray cluster. Run it on the head node.")
    ] = None,
    web_port: Annotated[
        int | None,
        Option(metavar="PORT", help="The web page's port, on loopback. The default is 8000, if it is free."),
    ] = None,
    keep_uploads: Annotated[
        Path | None, options.make_path_option("DIR", "Keep uploads here, so that their frames can be shown.")
    ] = None,
    metrics_port: Annotated[
        int | None, Option(metavar="PORT", help="The port for Prometheus metrics, on loopback.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Serve the store as a web page and over gRPC, until stopped."""
    from passerby.opening import resolve_store_path
    from passerby.services.gateway import server
    from passerby.services.gateway.settings import ServedSettings

    store = resolve_store_path(store)
    option_values: dict[str, object] = {
        "port": port,
        "roots": root or None,
        "metrics_port": metrics_port,
        "web_port": web_port,
        "keep_uploads": keep_uploads,
    }
    overrides = {name: value for name, value in option_values.items() if value is not None}
    settings = ServedSettings.from_file(config, serve=overrides)

    def print_addresses(address: str, page_url: str) -> None:
        print_message(
            f"Serving at {address}. Open {page_url} in a browser. The token is in {store / 'token'}"
        )

    server.run_server(store, settings, cluster, print_addresses)


@token_app.command("add", cls=Command)
def add_token(
    name: TokenName,
    role: Annotated[list[str], Option(metavar="ROLE", help="search, index, audit or admin. Repeatable.")],
    store: options.Store = options.DEFAULT_STORE,
) -> None:
    """Create a token and print it. It is not shown again. The query log records its name."""
    print(_open_token_registry(store).add_token(name, role))


@token_app.command("revoke", cls=Command)
def revoke_token(name: TokenName, store: options.Store = options.DEFAULT_STORE) -> None:
    """Revoke a token, so that the service rejects it."""
    _open_token_registry(store).revoke_token(name)
    print_message(f"Revoked the token of {name}.")


@token_app.command("list", cls=Command)
def list_tokens(store: options.Store = options.DEFAULT_STORE, as_json: options.Json = False) -> None:
    """List the name and roles of each token."""
    columns = {
        "name": lambda principal: principal.name,
        "roles": lambda principal: ", ".join(principal.roles),
    }
    output.print_records(_open_token_registry(store).list_principals(), as_json, columns)


def _open_token_registry(store_directory: Path) -> "TokenRegistry":
    """Return the tokens of the store in `store_directory`. Raises `StoreError` if there is no store."""
    from passerby.opening import resolve_store_path
    from passerby.services.gateway.tokens import TokenRegistry
    from passerby.services.storage.store import Store

    with closing(Store(resolve_store_path(store_directory), create=False)) as store:
        return TokenRegistry(store.directory)
