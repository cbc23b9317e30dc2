"""The table and the plot of peers.py."""

import os
import platform
from pathlib import Path

#: By work and unit, each supervisor's figure.
Figures = dict[tuple[str, str], dict[str, float]]

_COLUMNS, _PANEL_WIDTH, _BAR_WIDTH, _ROW_HEIGHT = 3, 300, 140, 18


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else "0"


def write_report(folder: Path, figures: Figures, peers: list[str], skipped: dict[str, str]) -> str:
    """Write peers.md and peers.svg, and return the text of the first."""
    lines = [f"| Work | {' | '.join(peers)} |", "|---" * (len(peers) + 1) + "|"]
    for (work, unit), values in figures.items():
        cells = [_number(values[peer]) if peer in values else "" for peer in peers]
        lines.append(f"| {work}, {unit} | {' | '.join(cells)} |")
    machine = f"{platform.system()}, {os.cpu_count()} cores, Python {platform.python_version()}."
    notes = [f"{peer} was skipped: {reason}." for peer, reason in skipped.items()]
    text = "\n".join([*lines, "", machine, *notes, ""])
    (folder / "peers.md").write_text(text)
    (folder / "peers.svg").write_text(_plot(figures, len(peers)))
    return text


def _plot(figures: Figures, most_bars: int) -> str:
    figures = {work: values for work, values in figures.items() if len(values) > 1}
    height = (most_bars + 2) * _ROW_HEIGHT
    shapes = []
    for number, ((work, unit), values) in enumerate(figures.items()):
        left, top = number % _COLUMNS * _PANEL_WIDTH + 10, number // _COLUMNS * height + 20
        better = "more" if unit == "MB/s" else "less"
        shapes.append(
            f'<text x="{left}" y="{top}" font-weight="bold">{work}, {unit} ({better} is better)</text>'
        )
        for row, (peer, value) in enumerate(values.items(), 1):
            y, width = top + row * _ROW_HEIGHT, max(_BAR_WIDTH * value / (max(values.values()) or 1), 1)
            colour = "#1a7f5a" if peer == "nursery-sup" else "#a9b1bb"
            shapes.append(
                f'<text x="{left}" y="{y}">{peer}</text>'
                f'<rect x="{left + 80}" y="{y - 11}" width="{width:.0f}" height="13" fill="{colour}"/>'
                f'<text x="{left + 85 + width:.0f}" y="{y}">{_number(value)}</text>'
            )
    size = f'width="{_COLUMNS * _PANEL_WIDTH + 20}" height="{-(-len(figures) // _COLUMNS) * height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>", ""])
