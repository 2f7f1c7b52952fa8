"""Draws the first table of docs/performance.md as docs/speed.svg. With --check, it only compares."""

import sys
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLOURS = ("#2a6fb0", "#e39b2d")
LEFT, WIDTH, TOP, ROW, BAR = 430, 380, 44, 34, 13


def first_table(text: str) -> list[list[str]]:
    lines = dropwhile(lambda line: not line.startswith("|"), text.splitlines())
    rows = takewhile(lambda line: line.startswith("|"), lines)
    header, _, *body = ([cell.strip() for cell in row.strip("|").split("|")] for row in rows)
    return [header, *body]


def label(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR}" fill="{colour}"/>'


def chart(table: list[list[str]]) -> str:
    """Each row of `table` is the work, the peer, and a speed for each colour."""
    header, *rows = table
    unit = WIDTH / max(float(speed.rstrip("×")) for row in rows for speed in row[2:])
    height, parts = TOP + ROW * len(rows) + 24, []
    for at, (name, colour) in enumerate(zip(header[2:], COLOURS, strict=True)):
        parts += [bar(LEFT + 110 * at, 12, BAR, colour), label(LEFT + 110 * at + 18, 23, name)]
    for at, (work, peer, *speeds) in enumerate(rows):
        top = TOP + ROW * at
        parts.append(label(LEFT - 10, top + BAR + 4, f"{work}, against {peer}", "end"))
        for down, (speed, colour) in enumerate(zip(speeds, COLOURS, strict=True)):
            length, y = unit * float(speed.rstrip("×")), top + BAR * down
            parts += [bar(LEFT, y, length, colour), label(LEFT + max(length, unit) + 5, y + BAR - 2, speed)]
    even = LEFT + unit
    parts.append(f'<path d="M{even:.0f} {TOP - 6}V{height - 24}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(label(even, height - 8, "the peer's speed", "middle"))
    size = f'width="{LEFT + WIDTH + 50}" height="{height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    path, drawn = DOCS / "speed.svg", chart(first_table((DOCS / "performance.md").read_text("utf-8")))
    if sys.argv[1:] != ["--check"]:
        path.write_text(drawn, "utf-8")
    elif path.read_text("utf-8") != drawn:
        sys.exit(f"{path.name} does not show the table; run `python3 scripts/chart.py`")


if __name__ == "__main__":
    main()
