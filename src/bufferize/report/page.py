"""A report as HTML. The templates escape every value, and the scripts add only text."""

from __future__ import annotations

import os
from functools import cache
from importlib import resources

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


def _asset(name: str) -> Markup:
    return Markup((resources.files(__package__) / "assets" / name).read_text("utf-8"))


def _for_script(drawn: picture.Picture, listing: Listing) -> dict[str, object]:
    """What `readPicture` in page.js takes. A box is a row, since there may be very many."""
    rows = [
        (
            *(x.bytes.value, x.bytes.hedge, x.first, x.last, bottom, kind),
            *(printable(x.type), printable(x.op), link and link.anchor, inside),
        )
        for x, bottom, kind, inside in drawn.boxes
        for link in [listing.link(x.locations)]
    ]
    return {
        "rows": rows,
        "live": drawn.live,
        "top": drawn.top,
        "peakStep": drawn.peak_step,
        "peakName": drawn.peak_name,
        "hasOffsets": drawn.has_offsets,
    }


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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(size=picture.short_size, basename=os.path.basename)
    environment.globals.update(
        pictures_of=picture.pictures_of,
        picture_of_frame=picture.picture_of_frame,
        function_anchor=picture.function_anchor,
        frame_anchor=picture.frame_anchor,
        caveats=text.caveats,
        peak_parts=text.peak_parts,
        savings_line=text.savings_line,
        effect=text.effect,
        listed_depth=listed_depth,
        for_script=_for_script,
        asset=_asset,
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
