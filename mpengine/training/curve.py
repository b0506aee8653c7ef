"""The loss curve, as a table and as a picture."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path

from mpengine.training.folder import Measurement

_WIDTH = 640
_HEIGHT = 360
_MARGIN = 48
_GRID_LINES = 5
_COLOURS = {"training": "#8a94a6", "held-out": "#c2410c"}


def write_curve(folder: Path, history: Sequence[Measurement]) -> None:
    with (folder / "loss.csv").open("w", newline="") as file:
        csv.writer(file).writerows([Measurement._fields, *history])
    curves = {
        "training": _points(history, [point.training_loss for point in history]),
        "held-out": _points(history, [point.held_out_loss for point in history]),
    }
    if any(curves.values()):
        (folder / "loss.svg").write_text(_draw(curves, last_step=history[-1].step))


def _points(history: Sequence[Measurement], losses: list[float | None]) -> list[tuple[int, float]]:
    pairs = zip(history, losses, strict=True)
    return [(point.step, loss) for point, loss in pairs if loss is not None and math.isfinite(loss)]


def _draw(curves: dict[str, list[tuple[int, float]]], last_step: int) -> str:
    losses = [loss for points in curves.values() for _, loss in points]
    lowest = min(losses)
    spread = max(losses) - lowest or 1.0
    right = _WIDTH - _MARGIN
    bottom = _HEIGHT - _MARGIN

    def x(step: int) -> float:
        return round(_MARGIN + (right - _MARGIN) * step / max(last_step, 1), 1)

    def y(loss: float) -> float:
        return round(bottom - (bottom - _MARGIN) * (loss - lowest) / spread, 1)

    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for line in range(_GRID_LINES):
        share = line / (_GRID_LINES - 1)
        loss = lowest + share * spread
        step = round(share * last_step)
        shapes += [
            f'<path d="M{_MARGIN} {y(loss)}H{right}" stroke="#e5e7eb"/>',
            f'<text x="{_MARGIN - 6}" y="{y(loss) + 4}" text-anchor="end">{loss:.2f}</text>',
            f'<text x="{x(step)}" y="{bottom + 18}" text-anchor="middle">{step}</text>',
        ]
    shapes.append(f'<text x="{_WIDTH / 2}" y="{bottom + 36}" text-anchor="middle">step</text>')
    for place, (name, points) in enumerate(curves.items()):
        colour = _COLOURS[name]
        path = " ".join(f"{x(step)},{y(loss)}" for step, loss in points)
        shapes += [
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>',
            f'<text x="{_MARGIN + 100 * place}" y="28" fill="{colour}">{name} loss</text>',
        ]
    size = f'width="{_WIDTH}" height="{_HEIGHT}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])
