"""Tables, missed targets and the chart."""

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

# The least geometric mean of a table's ratios, and the least ratio.
TARGETS = {
    "Operators": (1.7, 0.95),
    "Odd sizes": (1.3, 0.95),
    "Models": (1.25, 1.05),
    "Other families": (1.25, 1.05),
    "MiniLM at every size": (1.0, 1.0),
    "Random chains": (1.25, 0.85),
    "Trees, 1000 rows": (1.5, 1.5),
    "Shipped models": (1.0, 1.0),
    "Rewritten models": (1.0, 1.0),
    "Forward and backward": (1.5, 0.95),
    "A training step": (1.0, 1.0),
    "torch.compile": (1.3, 0.9),
    "Random chains in torch.compile": (1.3, 0.9),
    "Trees, 1 row": (1.0, 1.0),
    "Gallery": (3.0, 0.9),
}
MOST_ROWS = 20  # A longer table shows only its worst.
ROW_TARGETS = {
    "long_attention": 1.25,
    "causal_attention": 2.0,
    "window_attention": 5.0,
    "linear_logsumexp": 1.15,
    "nearest_ten": 1.4,
    "minilm_int8": 1.3,
    "resnet50_int8": 1.0,
    "smollm_f32, 128 tokens": 1.1,
    "smollm_int4, 128 tokens": 1.5,
    "smollm_int4, 2048 tokens": 1.5,
    "smollm_f32, after 128": 1.05,
    "smollm_int4, after 128": 1.25,
    "smollm_int4, after 2048": 1.4,
}
SHARES_OF_THE_LIMIT = {"smollm_f32, after 128": 0.85}
CEILINGS = {
    "Over a fixed build": 1.1,
    "Over the file": 1.3,
    "Over a built-in one": 1.03,
    "Over the original": 1.03,
    "Ours, µs": 5.0,
    "Memory over eager's": 0.5,
    "First call over Inductor's": 0.2,
    "Over our ONNX": 1.05,
    "A new shape, ms": 5.0,
    "Cold, s": 10.0,
    "Compile, s": 2.0,
    "Over plain C": 1.0,
    "Over PyTorch": 1.0,
    "Over one compiled here": 1.03,
    "Over onnxruntime's start": 0.5,
}
RIVALS = {
    "Warm, s": "onnxruntime, s",
    "Cold, MB": "onnxruntime, MB",
    "Warm, MB": "onnxruntime, MB",
    "A second process, MB": "File, MB",
}


@dataclass
class Row:
    table: str
    name: str
    threads: int
    milliseconds: dict[str, float]  # Of opsmith, the peers, and the machine's limit.
    notes: dict[str, float] = field(default_factory=dict)

    def ratio(self) -> float:
        """The fastest peer's time over ours."""
        peers = [time for name, time in self.milliseconds.items() if name not in ("opsmith", "limit")]
        return min(peers) / self.milliseconds["opsmith"]

    def share(self) -> float:
        return self.milliseconds["limit"] / self.milliseconds["opsmith"]

    def cells(self) -> dict[str, str]:
        cells = {name: figure(time) for name, time in self.milliseconds.items() if name != "limit"}
        if self.milliseconds:
            cells["Ratio"] = f"{self.ratio():.2f}x"
        if "limit" in self.milliseconds:
            cells["Of the limit"] = f"{self.share():.0%}"
        return cells | {name: figure(value) for name, value in self.notes.items()}


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def by_table(rows: Sequence[Row]) -> dict[tuple[str, int], list[Row]]:
    tables: dict[tuple[str, int], list[Row]] = {}
    for row in rows:
        tables.setdefault((row.table, row.threads), []).append(row)
    return tables


def title(table: str, threads: int) -> str:
    return f"{table}, {threads} thread{'s' if threads > 1 else ''}"


def tables(rows: Sequence[Row]) -> Iterator[str]:
    for (table, threads), own in by_table(rows).items():
        columns = list(dict.fromkeys(name for row in own for name in row.cells()))
        yield f"\n| {title(table, threads)} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}"
        for row in own if len(own) <= MOST_ROWS else sorted(own, key=Row.ratio)[:MOST_ROWS]:
            yield f"| {row.name} | {' | '.join(row.cells().get(name, '') for name in columns)} |"
        if table in TARGETS and len(own) > 1:
            ratios = [row.ratio() for row in own]
            mean = f"{geometric_mean(ratios):.2f}x, {min(ratios):.2f}x"
            cells = " | ".join(mean if name == "Ratio" else "" for name in columns)
            yield f"| Geometric mean, and worst | {cells} |"


def misses(rows: Sequence[Row]) -> Iterator[str]:
    for (table, threads), own in by_table(rows).items():
        where = f"Missed in {title(table, threads)}"
        if table in TARGETS:
            mean, least = TARGETS[table]
            if len(own) > 1 and geometric_mean(row.ratio() for row in own) < mean:
                yield f"{where}: a geometric mean of {mean}x"
            yield from (f"{where}: {row.name}, {least}x" for row in own if row.ratio() < least)
        for row in own:
            if row.milliseconds and row.ratio() < ROW_TARGETS.get(row.name, 0):
                yield f"{where}: {row.name}, {ROW_TARGETS[row.name]}x"
            if row.name in SHARES_OF_THE_LIMIT and row.share() < SHARES_OF_THE_LIMIT[row.name]:
                yield f"{where}: {row.name}, {SHARES_OF_THE_LIMIT[row.name]:.0%} of the limit"
            ceilings = CEILINGS | {
                name: row.notes[rival] for name, rival in RIVALS.items() if rival in row.notes
            }
            for name, value in row.notes.items():
                if value > ceilings.get(name, value):
                    yield f"{where}: {row.name}, {name} at most {figure(ceilings[name])}"


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    matplotlib = importlib.import_module("matplotlib")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    chart = importlib.import_module("matplotlib.figure").Figure(figsize=(9, 4.4), layout="constrained")
    peers = {
        "Operators": "onnxruntime, OpenVINO, torch.compile and XLA",
        "Models": "onnxruntime and OpenVINO",
    }
    for axes, table in zip(chart.subplots(1, 2), peers, strict=True):
        series = {threads: own for (name, threads), own in by_table(rows).items() if name == table}
        for i, (threads, own) in enumerate(series.items()):
            places = [place + (i + 0.5) * 0.8 / len(series) - 0.4 for place in range(len(own))]
            label = title("", threads).removeprefix(", ")
            ratios = [row.ratio() for row in own]
            bars = axes.barh(
                places, ratios, 0.8 / len(series), label=label, color=("#2563a8", "#9dc3e6")[i % 2]
            )
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
            axes.set_yticks(range(len(own)), [row.name for row in own])
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(table)
        axes.set_xlabel(f"Speed over the fastest of\n{peers[table]}")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1.04, 0))
    chart.savefig(path, metadata={"Date": None})
