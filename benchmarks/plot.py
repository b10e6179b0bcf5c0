"""Draws compile time against size, on logarithmic axes, as SVG."""

from math import log10

Series = dict[str, list[tuple[int, float]]]
_COLOURS = ("#c2410c", "#1d4ed8")


def _x(units: float) -> float:
    return 60 + 140 * log10(units / 10)


def _y(seconds: float) -> float:
    return 270 - 48 * log10(seconds / 0.001)


def svg(title: str, series: Series) -> str:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 310" width="680"'
        ' font-family="sans-serif" font-size="12" fill="#334155">',
        '<rect width="680" height="310" fill="white"/>',
        f'<text x="60" y="16" font-weight="bold">{title}</text>',
    ]
    for seconds, label in (
        (0.001, "1 ms"),
        (0.01, "10 ms"),
        (0.1, "0.1 s"),
        (1, "1 s"),
        (10, "10 s"),
        (100, "100 s"),
    ):
        parts.append(f'<path d="M60 {_y(seconds):.0f}H620" stroke="#e2e8f0"/>')
        parts.append(f'<text x="52" y="{_y(seconds) + 4:.0f}" text-anchor="end">{label}</text>')
    for units in (10, 100, 1_000, 10_000, 100_000):
        parts.append(f'<text x="{_x(units):.0f}" y="292" text-anchor="middle">{units:,} ops</text>')
    for (name, points), colour in zip(series.items(), _COLOURS):
        places = [(_x(units), _y(seconds)) for units, seconds in points]
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y in places)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" fill="{colour}"/>' for x, y in places]
        x, y = places[-1]
        parts.append(
            f'<text x="{x - 10:.0f}" y="{y:.0f}" text-anchor="end" fill="{colour}">{name}</text>'
        )
    return "\n".join([*parts, "</svg>\n"])
