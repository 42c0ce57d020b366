"""Keyset pagination. A page token holds the last key sent, so items added between calls shift no page."""

import base64
import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

from passerby.shared.errors import UsageError

Key = TypeVar("Key", str, int)

MAX_PAGE_SIZE = 1000
_DEFAULT_PAGE_SIZE = 100


def fetch_page(
    request: Any, start_key: Key, fetch_items: Callable[[Key, int], list[Any]], key_field: str
) -> tuple[list[Any], str]:
    """Return the items of the page that `request` asks for, and the next page's token ("" after the last).

    `fetch_items(after, limit)` returns up to `limit` items whose `key_field` follows `after`. The first page
    is fetched with `after=start_key`.
    """
    if request.page_size < 0:
        raise UsageError(f"page_size={request.page_size} must not be negative")
    page_size = min(request.page_size or _DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
    filter_hash = _hash_filters(request)
    after = _decode_token(request.page_token, filter_hash, start_key) if request.page_token else start_key
    items = fetch_items(after, page_size + 1)  # the extra item shows whether another page follows
    if len(items) <= page_size:
        return items, ""
    last_key = getattr(items[page_size - 1], key_field)
    page_token = base64.urlsafe_b64encode(json.dumps([filter_hash, last_key]).encode()).decode()
    return items[:page_size], page_token


def _decode_token(page_token: str, expected_filter_hash: str, start_key: Key) -> Key:
    """Return the key in `page_token`. Raises `UsageError` if the token is malformed or from another list."""
    try:
        filter_hash, last_key = json.loads(base64.urlsafe_b64decode(page_token))
        is_valid = filter_hash == expected_filter_hash and type(last_key) is type(start_key)
    except (ValueError, TypeError):
        is_valid = False
    if not is_valid:
        raise UsageError(f"the page token {page_token!r} was not issued by this list with these filters")
    return last_key


def _hash_filters(request: Any) -> str:
    """Return a short hash of the type of `request` and of its fields, except the paging fields."""
    filters = [
        (field.name, str(value))
        for field, value in request.ListFields()
        if not field.name.startswith("page_")
    ]
    return hashlib.sha256(repr((request.DESCRIPTOR.name, filters)).encode()).hexdigest()[:12]
