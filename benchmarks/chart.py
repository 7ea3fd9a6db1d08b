"""Draws docs/speed.svg, which has a bar for each workload that has been timed beside PyTorch.

    python -m benchmarks.chart

The figures come from docs/performance.md: every row of every table that has a column "Speed".
Run this after changing one of them.
"""

from collections.abc import Iterator
from html import escape

from benchmarks.harness import ROOT, parser_for

PAGE, CHART = ROOT / "docs/performance.md", ROOT / "docs/speed.svg"
TITLE = "Speed of distnet over PyTorch in its best mode"
WIDTH, LABEL_WIDTH, LONGEST_BAR, TOP, ROW_HEIGHT, BAR_HEIGHT = 860, 380, 390, 40, 22, 14
# A longer bar is cut off at this speed, so that the others stay readable.
MAX_DRAWN_SPEED = 3.2
FASTER, SLOWER = "#2f6fb0", "#c2571a"


def speeds(page: str) -> Iterator[tuple[str, float]]:
    """The first cell and the speed of each row that has one."""
    heading: list[str] = []
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if not (cells and heading):
            heading = cells
        elif "Speed" in heading and cells[0] != "---":
            speed = cells[heading.index("Speed")].removesuffix("×")
            yield cells[0].replace("`", ""), float(speed)


def chart(page: str) -> str:
    rows = list(speeds(page))
    unit = LONGEST_BAR / MAX_DRAWN_SPEED
    bottom, even = TOP + ROW_HEIGHT * len(rows), round(LABEL_WIDTH + unit)
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{WIDTH // 2}" y="22" text-anchor="middle" font-weight="bold">{TITLE}</text>',
    ]
    for number, (label, speed) in enumerate(rows):
        top, length = TOP + ROW_HEIGHT * number, round(min(speed, MAX_DRAWN_SPEED) * unit)
        baseline, colour = top + BAR_HEIGHT - 2, FASTER if speed > 1 else SLOWER
        figure = f"{speed:.2f}×" if speed <= MAX_DRAWN_SPEED else f"{speed:.0f}×, cut off"
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{baseline}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length}" height="{BAR_HEIGHT}" '
            f'fill="{colour}"/>',
            f'<text x="{max(LABEL_WIDTH + length, even) + 6}" y="{baseline}">{figure}</text>',
        ]
    shapes += [
        f'<path d="M{even} {TOP - 6}V{bottom}" stroke="black"/>',
        f'<text x="{even}" y="{bottom + 15}" text-anchor="middle">PyTorch</text>',
    ]
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="13">'
    )
    return "\n".join([start, *shapes, "</svg>\n"])


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    CHART.write_text(chart(PAGE.read_text("utf-8")), "utf-8")
