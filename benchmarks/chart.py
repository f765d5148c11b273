"""Draws the README's chart from the ratios that the other scripts recorded in a file.

export KAIO_RATIOS=ratios.jsonl
for name in matmul attention quantised rows pointwise; do python benchmarks/$name.py; done
python benchmarks/chart.py ratios.jsonl "NVIDIA H200" > docs/ratios.svg
"""

import json
import math
import sys
from pathlib import Path
from xml.sax.saxutils import escape

WIDTH, LABELS, ROW, TOP = 760, 330, 19, 58
TICKS = (0.5, 0.7, 1, 1.5, 2, 3, 4)
FASTER, SLOWER, GRID = "#2a7ab9", "#d1603d", "#dddddd"


def chart(ratios: dict[str, float], device: str) -> str:
    low, high = min(*ratios.values(), 0.6) / 1.25, max(*ratios.values(), 2) * 1.25
    bottom = TOP + ROW * len(ratios)

    def x(ratio: float) -> float:
        return round(LABELS + (WIDTH - LABELS) * math.log(ratio / low, high / low), 1)

    def text(left: float, base: float, content: str, anchor: str, more: str = "") -> str:
        return f'<text x="{left}" y="{base}" text-anchor="{anchor}"{more}>{escape(content)}</text>'

    title = f"kaio's speed over its peer's, on an {device} (right of 1 is faster)"
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append(text(WIDTH / 2, 22, title, "middle", ' font-size="14" font-weight="bold"'))
    for tick in (each for each in TICKS if low < each < high):
        colour = "black" if tick == 1 else GRID
        parts.append(f'<path d="M{x(tick)} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x(tick), TOP - 11, f"{tick:g}\N{MULTIPLICATION SIGN}", "middle"))
    for row, (label, ratio) in enumerate(ratios.items()):
        top, wins = TOP + ROW * row, ratio >= 1
        bar, colour = f"M{x(1)} {top + 8}H{x(ratio)}", FASTER if wins else SLOWER
        parts.append(f'<path d="{bar}" stroke-width="12" stroke="{colour}"/>')
        parts.append(text(LABELS - 6, top + 12, label, "end"))
        parts.append(
            text(
                x(ratio) + (4 if wins else -4), top + 12, f"{ratio:.2f}", "start" if wins else "end"
            )
        )
    size = f'width="{WIDTH}" height="{bottom + 10}" viewBox="0 0 {WIDTH} {bottom + 10}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *parts, "</svg>", ""])


if __name__ == "__main__":
    rows = map(json.loads, Path(sys.argv[1]).read_text(encoding="utf-8").splitlines())
    svg = chart({row["label"]: row["ratio"] for row in rows}, sys.argv[2])
    sys.stdout.buffer.write(svg.encode())
