"""A saved run as a table and a chart: python -m benchmarks.report RUN.json CHART.svg"""

import json
import sys
from pathlib import Path
from typing import Any, TypeAlias

Run: TypeAlias = dict[str, Any]

_BYTES_A_WEIGHT = {"fp16": 2, "int8": 1, "int4": 0.5}
_TOLERANCE = 0.9
_TITLES = {"llamacpp": "llama.cpp", "openvino": "OpenVINO", "ctranslate2": "CTranslate2"}


def ratios(run: Run) -> dict[tuple[str, str], float]:
    """Of each of our engines on each workload, to the fastest peer of the same weight width."""
    found = {}
    for engines in run["results"].values():
        peers = [
            result["rates"] for name, result in engines.items() if not name.startswith("mpengine")
        ]
        for name, result in engines.items():
            for label, rate in result["rates"].items():
                if name.startswith("mpengine") and (
                    best := max((p.get(label, 0) for p in peers), default=0)
                ):
                    found[name, label] = rate / best
    return found


def _title(name: str) -> str:
    engine, _, variant = name.partition(":")
    return f"{_TITLES.get(engine, engine)} {variant}".replace("+plain", ", no speculation").replace(
        "+2ranks", ", 2 ranks"
    )


def table(run: Run) -> str:
    engines = [
        (p, name, result) for p, group in run["results"].items() for name, result in group.items()
    ]
    labels, ratio = (
        list(dict.fromkeys(label for *_, result in engines for label in result["rates"])),
        ratios(run),
    )
    rows = [["Engine", *labels, "Bandwidth", "KL", "Same top", "Perplexity", "Peak MB"]]
    rows.append(["---"] * len(rows[0]))
    for precision, name, result in engines:
        rates = result["rates"]
        cells = [
            (f"{rates[label]:.0f}" if label in rates else "")
            + (f" ({ratio[name, label]:.2f}×)" if (name, label) in ratio else "")
            for label in labels
        ]
        token_bytes = run["weights"] * (4 if "fp32" in name else _BYTES_A_WEIGHT[precision])
        cells.append(
            f"{rates['single'] * token_bytes / run['bandwidth']:.0%}" if "single" in rates else ""
        )
        formats = {"kl": ".2g", "same_top": ".1%", "perplexity": ".2f", "peak_megabytes": ".0f"}
        cells += [
            format(result[key], spec) if key in result else "" for key, spec in formats.items()
        ]
        rows.append([_title(name), *cells])
    versions = {_title(name).split()[0]: result["version"] for _, name, result in engines}
    return "\n".join(
        [
            f"{run['model']} on {run['environment']}; memory {run['bandwidth'] / 1e9:.0f} GB/s",
            ", ".join(f"{engine} {number}" for engine, number in versions.items()),
            "",
            *(f"| {' | '.join(row)} |" for row in rows),
        ]
    )


def slow_downs(before: Run, after: Run) -> list[str]:
    """By ratios, which unlike rates can be compared between runs."""
    old, new = ratios(before), ratios(after)
    if before["model"] != after["model"] or not old.keys() & new.keys():
        return ["the runs have no ratio in common"]
    return [
        f"slower: {name} on {label}, {ratio:.2f}× its peer against {old[name, label]:.2f}× before"
        for (name, label), ratio in new.items()
        if ratio < _TOLERANCE * old.get((name, label), 0)
    ]


def chart(run: Run, path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    units = {
        "single": "tokens/s",
        "prefill": "prompt tokens/s",
        "batch": "tokens/s",
        "beam": "steps/s",
    }
    engines = {n: r for group in run["results"].values() for n, r in group.items() if "+" not in n}
    colours = ["#b3372f" if name.startswith("mpengine") else "#a5a9ad" for name in engines]
    figure = Figure((10, 0.3 * len(engines) + 0.9), layout="constrained")
    for axes, (label, unit) in zip(
        figure.subplots(1, len(units), sharey=True), units.items(), strict=True
    ):
        rates = [result["rates"].get(label, 0) for result in engines.values()]
        bars = axes.barh(list(map(_title, engines)), rates, color=colours)
        axes.bar_label(
            bars, [f"{rate:.0f}" if rate else "" for rate in rates], padding=3, fontsize=9
        )
        axes.set(
            title=f"{label} ({unit})",
            xticks=[],
            xlim=(0, 1.25 * max(rates)),
            ylim=(len(rates) - 0.5, -0.5),
        )
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    saved = json.loads(Path(sys.argv[1]).read_text())
    print(table(saved))
    for target in sys.argv[2:]:
        chart(saved, Path(target))
