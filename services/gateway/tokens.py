"""Named tokens and their roles. The store holds only their hashes, except for the owner's token."""

import hashlib
import os
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
from pydantic import BaseModel, TypeAdapter, ValidationError

from passerby.services.storage.store import TOKEN_FILE_NAME, TOKEN_REGISTRY_FILE_NAME
from passerby.shared.errors import ForbiddenError, NotFoundError, StoreError, UnauthenticatedError, UsageError
from passerby.shared.private_files import write_private

ROLES = ("search", "index", "audit", "admin")
OWNER = "owner"


class _TokenEntry(BaseModel, extra="forbid"):
    sha256: str
    roles: list[str]


_TABLE_SCHEMA = TypeAdapter(dict[str, _TokenEntry])


@dataclass(frozen=True)
class Principal:
    """The name and the roles of a token."""

    name: str
    roles: list[str]

    def has_role(self, role: str) -> bool:
        """Return whether the token has `role`. "admin" includes every role."""
        return role in self.roles or "admin" in self.roles

    def check_roles(self, accepted_roles: Collection[str]) -> None:
        """Raise `ForbiddenError` unless the token has one of `accepted_roles`."""
        if not any(map(self.has_role, accepted_roles)):
            role_names = " or ".join(map(repr, accepted_roles))
            raise ForbiddenError(f"the token of {self.name} lacks the role {role_names}")


class TokenRegistry:
    """The tokens of a store. The table is read on every call, so a revocation applies immediately."""

    def __init__(self, store_directory: Path) -> None:
        self._store_directory = store_directory

    def ensure_owner(self) -> None:
        """Create the owner's token, an admin token that is written to the store, unless it exists."""
        self.check_files()
        if not (self._store_directory / TOKEN_FILE_NAME).exists():
            token = secrets.token_urlsafe(32)
            with self._edit_table() as table:
                table[OWNER] = _TokenEntry(sha256=_hash_token(token), roles=["admin"])
            write_private(self._store_directory / TOKEN_FILE_NAME, f"{token}\n".encode())

    def check_files(self) -> None:
        """Raise `StoreError` if the token table or the owner's token is not passerby's own file."""
        table = self._read_table()
        owner_digest = table[OWNER].sha256 if OWNER in table else None
        file = self._store_directory / TOKEN_FILE_NAME
        if not os.path.lexists(file):
            return
        if not file.is_file() or _hash_token(file.read_text(errors="replace").strip()) != owner_digest:
            raise StoreError(f"{file} does not hold this store's token {OWNER!r}: rename the file")

    def add_token(self, name: str, roles: Collection[str]) -> str:
        """Create and return a token called `name` with `roles`. It cannot be retrieved later."""
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name) or name == OWNER:
            raise UsageError(f"name={name!r} must be up to 64 letters, digits and . @ _ -, and not {OWNER!r}")
        if not roles or set(roles) - set(ROLES):
            raise UsageError(f"roles={list(roles)} must be one or more of these roles: {', '.join(ROLES)}")
        token = secrets.token_urlsafe(32)
        with self._edit_table() as table:
            if name in table:
                raise UsageError(f"{name} already has a token: revoke it first")
            table[name] = _TokenEntry(sha256=_hash_token(token), roles=sorted(set(roles)))
        return token

    def revoke_token(self, name: str) -> None:
        """Delete the token called `name`. The owner's token is replaced, so the owner keeps access."""
        with self._edit_table() as table:
            if not table.pop(name, None):
                raise NotFoundError(f"there is no token with name={name!r}")
            if name == OWNER:
                self.check_files()
                (self._store_directory / TOKEN_FILE_NAME).unlink(missing_ok=True)
        if name == OWNER:
            self.ensure_owner()

    def list_principals(self) -> list[Principal]:
        return [Principal(name, entry.roles) for name, entry in self._read_table().items()]

    def authenticate_header(self, authorization: str) -> Principal:
        """Return the principal for `authorization`, "Bearer TOKEN", or raise `UnauthenticatedError`."""
        token = authorization.removeprefix("Bearer").strip()
        for name, entry in self._read_table().items():
            if secrets.compare_digest(entry.sha256, _hash_token(token)):
                return Principal(name, entry.roles)
        problem = "unknown or revoked" if token else "missing"
        raise UnauthenticatedError(f"the token is {problem}: set PASSERBY_TOKEN")

    def _read_table(self) -> dict[str, _TokenEntry]:
        """Return the entries by token name, or none if the table does not exist."""
        file = self._store_directory / TOKEN_REGISTRY_FILE_NAME
        if not os.path.lexists(file):
            return {}
        try:
            return _TABLE_SCHEMA.validate_json(file.read_bytes())
        except (ValidationError, IsADirectoryError, FileNotFoundError) as error:
            raise StoreError(f"{file} is not a token table that passerby wrote: rename the file") from error

    @contextmanager
    def _edit_table(self) -> Iterator[dict[str, _TokenEntry]]:
        """Yield the table under a file lock, and save it unless the block raises."""
        with filelock.FileLock(self._store_directory / ".tokens.lock", mode=0o600):
            table = self._read_table()
            yield table
            write_private(
                self._store_directory / TOKEN_REGISTRY_FILE_NAME, _TABLE_SCHEMA.dump_json(table, indent=1)
            )


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
