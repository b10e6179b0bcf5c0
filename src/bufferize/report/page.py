"""A report as HTML. The templates escape every value."""

from __future__ import annotations

import os
from functools import cache

import jinja2
from markupsafe import Markup

from bufferize.report import picture, text
from bufferize.report.listing import Listing
from bufferize.report.records import Findings, listed_depth
from bufferize.report.sources import Sources, printable


def _shown(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    return value if isinstance(value, Markup) else printable(str(value))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bufferize.report", ""),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=picture.short_size, basename=os.path.basename)
    environment.globals.update(
        pictures_of=picture.pictures_of, caveats=text.caveats, listed_depth=listed_depth
    )
    return environment


def whole(report: Findings, title: str) -> str:
    listing = Listing(Sources(report.input))
    return (
        _templates().get_template("page.jinja").render(report=report, title=title, listing=listing)
    )


def pictures(report: Findings) -> str:
    """A fragment with no script and no style sheet, for a notebook."""
    listing = Listing(Sources(report.input))
    return _templates().get_template("notebook.jinja").render(report=report, listing=listing)
