"""Renders self-contained HTML pages from Jinja templates."""

import base64
from typing import Any


def render_template(package: str | None, template: str, **values: Any) -> bytes:
    """Return the file `template` of `package`, rendered with `values`. Every value is HTML-escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package or "", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(template).render(**values).encode(errors="backslashreplace")
