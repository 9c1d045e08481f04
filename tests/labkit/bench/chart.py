"""The figures as bars. The picture has a background of its own, so it reads alike on light and dark pages."""

from . import OURS
from .comparison import TARGETS, by_workload
from .results import Results

NAMES = {OURS: "Frazil", "flink": "Flink", "spark": "Spark", "connect": "Kafka Connect", "seatunnel": "SeaTunnel"}
PANELS = {"records_per_cpu_s": "Records per CPU second (more is better)", "peak_mib": "Peak MiB (less is better)"}
LEFT, PANEL, BAR, ROW = 190, 310, 225, 20
WIDTH = LEFT + PANEL * len(PANELS)


def svg(results: Results) -> str:
    shapes = [_text(LEFT + PANEL * nth, 26, title, 'font-weight="600"') for nth, title in enumerate(PANELS.values())]
    top = 42
    for workload, lines in by_workload(results).items():
        if workload not in TARGETS:
            continue
        shapes.append(_text(16, top + 12, workload, 'font-weight="600"'))
        for line in lines:
            shapes.append(_text(LEFT - 8, top + 12, NAMES[line["engine"]], 'text-anchor="end"'))
            colour = "#1f6feb" if line["engine"] == OURS else "#9aa4af"
            for nth, name in enumerate(PANELS):
                if value := line[name]:
                    left, width = LEFT + PANEL * nth, BAR * value / max(other[name] or 0 for other in lines)
                    shown = round(value, -3) if name == "records_per_cpu_s" else value
                    shapes.append(f'<rect x="{left}" y="{top}" width="{width:.1f}" height="15" fill="{colour}"/>')
                    shapes.append(_text(round(left + width + 6), top + 12, f"{shown:,.0f}"))
            top += ROW
        top += ROW * 2 // 3
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top}" width="{WIDTH}" role="img"',
            '  font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
            "<title>Records per CPU second and peak memory of Frazil and its peers</title>",
            f'<rect width="{WIDTH}" height="{top}" rx="8" fill="#f6f8fa"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}'.rstrip() + f">{text}</text>"
