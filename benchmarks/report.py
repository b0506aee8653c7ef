"""A saved run as a table and a chart: python -m benchmarks.report RUN.json [CHART.svg]"""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.fidelity import BOUNDS, Bound
from benchmarks.tables import markdown_table

type Run = dict[str, Any]  # as `benchmarks.peers` saves it
type Figures = dict[str, Any]  # of one contender in a run

_INT4_YARDSTICK = "llamacpp:Q4_0"
_NOMINAL_BYTES = {"fp32": 4, "fp16": 2, "int8": 1, "int4": 0.5}  # of a weight
_SLOW_DOWN = 0.9  # ratios move by about a tenth between runs with no change in the code
_TITLES = {
    "llamacpp": "llama.cpp",
    "openvino": "OpenVINO",
    "ctranslate2": "CTranslate2",
    ":": " ",
    "+plain": ", no speculation",
    "+2ranks": ", 2 ranks",
}
# The table's last columns: each one's key in the figures, and its format.
_LAST_COLUMNS = {
    "KL": ("kl", ".3g"),
    "Same top": ("same_top", ".1%"),
    "Perplexity": ("perplexity", ".2f"),
    "Peak MB": ("peak_megabytes", ".0f"),
}
_CHART_UNITS = {
    "single": "tokens/s",
    "prefill": "prompt tokens/s",
    "batch": "tokens/s",
    "beam": "steps/s",
}
_OUR_COLOUR = "#b3372f"
_PEER_COLOUR = "#a5a9ad"


def is_ours(name: str) -> bool:
    return name.startswith("mpengine")


def _title(name: str) -> str:
    for part, words in _TITLES.items():
        name = name.replace(part, words)
    return name


def _contenders(run: Run) -> list[tuple[str, str, Figures]]:
    """Each one's weight width, name and figures."""
    return [
        (width, name, figures)
        for width, group in run["results"].items()
        for name, figures in group.items()
    ]


def ratios(run: Run) -> dict[tuple[str, str], float]:
    """Of each of our engines on each workload, to the fastest peer of the same weight width."""
    found = {}
    for width, name, figures in _contenders(run):
        if not is_ours(name):
            continue
        peers = [each for other, each in run["results"][width].items() if not is_ours(other)]
        for label, rate in figures["rates"].items():
            peer_rates = [peer["rates"][label] for peer in peers if label in peer["rates"]]
            if peer_rates:
                found[name, label] = rate / max(peer_rates)
    return found


def slow_downs(before: Run, after: Run) -> list[str]:
    """By ratios, which unlike rates can be compared between runs."""
    old = ratios(before)
    new = ratios(after)
    if before["model"] != after["model"] or not old.keys() & new.keys():
        return ["the runs have no ratio in common"]
    return [
        f"slower: {name} on {label}, {ratio:.2f}× its peer against {old[name, label]:.2f}× before"
        for (name, label), ratio in new.items()
        if ratio < _SLOW_DOWN * old.get((name, label), 0)
    ]


def fidelity_faults(run: Run) -> list[str]:
    """A line for each bound that one of our engines misses, or that the run cannot judge."""
    faults = []
    for width, name, figures in _contenders(run):
        if not is_ours(name) or "kl" not in figures:
            continue
        bounds = _fidelity_bounds(run, width)
        if not bounds:
            faults.append(f"not judged: {name} is held to {_INT4_YARDSTICK}, which did not run")
        for source, bound in bounds.items():
            if not (figures["kl"] <= bound.most_kl and figures["same_top"] >= bound.least_same_top):
                faults.append(
                    f"less faithful than {source}: {name} has KL {figures['kl']:.3g} against "
                    f"{bound.most_kl:.3g}, and the same top token {figures['same_top']:.1%} "
                    f"against {bound.least_same_top:.1%}"
                )
    return faults


def _fidelity_bounds(run: Run, width: str) -> dict[str, Bound]:
    """By source. Models differ too much at 4 bits for one fixed bound to suit them all."""
    bounds = {}
    if width != "int4" or run["model_type"] == "gpt2":
        bounds["its bound"] = BOUNDS[width]
    yardstick = run["results"][width].get(_INT4_YARDSTICK, {})
    if "kl" in yardstick:
        bounds[_title(_INT4_YARDSTICK)] = Bound(yardstick["kl"], yardstick["same_top"])
    return bounds


def table(run: Run) -> str:
    contenders = _contenders(run)
    labels = list(dict.fromkeys(label for *_, each in contenders for label in each["rates"]))
    leads = ratios(run)
    rows = []
    versions = {}
    for width, name, figures in contenders:
        row = [_title(name)]
        for label in labels:
            row.append(_rate_cell(figures["rates"].get(label), leads.get((name, label))))
        row.append(_bandwidth_cell(run, "fp32" if "fp32" in name else width, figures))
        for key, spec in _LAST_COLUMNS.values():
            row.append(format(figures[key], spec) if key in figures else "")
        rows.append(row)
        versions[_title(name).split()[0]] = figures["version"]

    heading = f"{run['model']} on {run['environment']}"
    if run["bandwidth"]:
        heading += f"; memory {run['bandwidth'] / 1e9:.0f} GB/s"
    engines = ", ".join(f"{engine} {number}" for engine, number in versions.items())
    header = ["Engine", *labels, "Bandwidth", *_LAST_COLUMNS]
    return f"{heading}\n{engines}\n\n{markdown_table(header, rows)}"


def _rate_cell(rate: float | None, lead: float | None) -> str:
    if rate is None:
        return ""
    return f"{rate:.0f} ({lead:.2f}×)" if lead else f"{rate:.0f}"


def _bandwidth_cell(run: Run, width: str, figures: Figures) -> str:
    """The share of the memory's speed that one sequence uses, if it reads all weights a token."""
    if "single" not in figures["rates"]:
        return ""
    token_bytes = run["weights"] * _NOMINAL_BYTES[width]
    return f"{figures['rates']['single'] * token_bytes / run['bandwidth']:.0%}"


def chart(run: Run, path: Path) -> None:
    """A panel of bars for each workload, without our extra variants."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    shown = {name: figures for _, name, figures in _contenders(run) if "+" not in name}
    titles = [_title(name) for name in shown]
    colours = [_OUR_COLOUR if is_ours(name) else _PEER_COLOUR for name in shown]
    figure = Figure(figsize=(10, 0.3 * len(shown) + 0.9), layout="constrained")
    panels = figure.subplots(1, len(_CHART_UNITS), sharey=True)
    for panel, (label, unit) in zip(panels, _CHART_UNITS.items(), strict=True):
        rates = [figures["rates"].get(label, 0) for figures in shown.values()]
        bars = panel.barh(titles, rates, color=colours)
        numbers = [f"{rate:.0f}" if rate else "" for rate in rates]
        panel.bar_label(bars, numbers, padding=3, fontsize=9)
        panel.set(title=f"{label} ({unit})", xticks=[])
        panel.set_xlim(0, 1.25 * max(rates))  # with room for the numbers
        panel.set_ylim(len(rates) - 0.5, -0.5)  # the first contender on top
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    saved = json.loads(Path(sys.argv[1]).read_text())
    print(table(saved))
    for target in sys.argv[2:]:
        chart(saved, Path(target))
