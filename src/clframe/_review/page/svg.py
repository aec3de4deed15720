"""Rendering of a chart as an SVG image inside the page."""

import re

import vl_convert
from markupsafe import Markup

from clframe._display.charts.drawing import Chart

_DEFAULT_WIDTH = 320
"""Two fit side by side on a desktop, and one fits a phone without its text shrinking much."""
_GROUP_ROLE = re.compile(r' role="graphics-\w+" aria-roledescription="[^"]*"(?=[^<>]*>)')


def render_svg(chart: Chart, **size: int) -> Markup:
    """Return a chart as an `<svg>` element. `size` may set its `width` and `height` in pixels.

    To a screen reader it is one image, named by its title. The page's tables hold its figures.
    """
    size = {"width": _DEFAULT_WIDTH} | size
    spec = chart.properties(**size).configure(aria=False, background="transparent").to_dict()
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    # Vega gives its groups roles despite `aria=False`, which would make each an unnamed image.
    svg = _GROUP_ROLE.sub("", svg)
    labelled_start = Markup('<svg role="img" aria-label="{}"').format(spec["title"]["text"])
    return labelled_start + Markup(svg.removeprefix("<svg"))
