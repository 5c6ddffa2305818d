"""Charts, as PNG."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from trompe.context import Context
from trompe.report.page import data_uri
from trompe.storage.digests import generator
from trompe.studies.stats import Rate
from trompe.values.boxes import Floats, to_corners

_PLAIN_TEXT: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "pdf.fonttype": 42,  # journals refuse Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MOST_TICKS = 120

Curve = tuple[
    Sequence[float], Sequence[float], Sequence[tuple[float, float]] | None
]  # x, y, interval


def rate_curve(budgets: Sequence[int], shares: Sequence[Rate]) -> Curve:
    return list(budgets), [share.value for share in shares], [share.interval for share in shares]


def smallest_eps_curve(searches: Sequence[tuple[int, bool]], highest: int) -> Curve:
    """The share fooled within each ε, from each search's last ε and whether it fooled."""
    budgets = range(highest + 1)
    shares = [Rate.of(fooled and used <= eps for used, fooled in searches) for eps in budgets]
    return rate_curve(budgets, shares)


class Chart(NamedTuple):
    """In a page it stands for its PNG."""

    figure: Any

    @rc_context(_PLAIN_TEXT)
    def encoded(self, kind: str, dpi: int = 110) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
            self.figure.savefig(buffer, format=kind, dpi=dpi, bbox_inches="tight")
        return buffer.getvalue()

    def __str__(self) -> str:
        return data_uri(self.encoded("png"), "image/png")


@rc_context(_PLAIN_TEXT)
def curves(
    title: str, lines: Mapping[str, Curve], x_name: str, y_name: str, steps: bool = False
) -> Chart:
    """Shares from 0 to 1: as steps, or as points with a bar for each interval."""
    figure = Figure((4.6, 3.2))
    axes = figure.subplots()
    ticks = sorted({x for xs, _, _ in lines.values() for x in xs})
    drawn = []
    for number, (xs, ys, intervals) in enumerate(lines.values()):
        shares = np.array(ys) * 100
        # A little apart, so that equal values do not hide each other.
        nudge = 0 if steps else (number - (len(lines) - 1) / 2) * (ticks[-1] - ticks[0]) / 70
        places = np.array(xs) + nudge
        style: dict[str, Any] = {"drawstyle": "steps-post"} if steps else {"marker": "o", "ms": 4}
        drawn += axes.plot(places, shares, **style)
        if intervals:
            low, high = np.array(intervals).T * 100
            colour = drawn[-1].get_color()
            if steps:
                axes.fill_between(places, low, high, step="post", alpha=0.1, color=colour, lw=0)
            else:
                axes.vlines(places, low, high, alpha=0.45, color=colour)
    if not steps and len(ticks) <= 12:
        axes.set_xticks(ticks)
    axes.set_title("\n".join(line[:60] for line in title.splitlines()), fontsize=9)
    axes.set(xlabel=x_name, ylabel=f"{y_name}, %", ylim=(-2, 102))
    names = [f" {name[:40]}" for name in lines]  # matplotlib hides one that starts with _
    below: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17), "ncols": 2}
    axes.legend(drawn, names, frameon=False, fontsize=8, **below)
    return Chart(figure)


@rc_context(_PLAIN_TEXT)
def recall_over_eps(
    ladder: Sequence[int],
    recalls: Sequence[float],
    intervals: Sequence[Sequence[float]],
    references: Mapping[str, Sequence[float]],
) -> Chart:
    """The rungs are evenly spaced."""
    axes = Figure((4.2, 3.0)).subplots()
    for (name, shares), style in zip(references.items(), (":", "--"), strict=True):
        axes.plot(np.multiply(shares, 100), style, color="grey", label=name)
    axes.plot(np.multiply(recalls, 100), "o-", color="#b3261e", label="this detector")
    low, high = np.reshape(intervals, (-1, 2)).T * 100
    axes.fill_between(range(len(low)), low, high, color="#b3261e", alpha=0.12, lw=0)
    axes.set_xticks(range(len(ladder)), [str(eps or "clean") for eps in ladder])
    axes.set(xlabel="ε", ylabel="recall, %", ylim=(-2, 102))
    axes.legend(frameon=False, fontsize=8)
    return Chart(axes.figure)


@rc_context(_PLAIN_TEXT)
def heat_map(labels: Sequence[str], values: Floats, legend: str, counts: bool = False) -> Chart:
    """Counts are shaded by their logarithm, and zero is red."""
    side = min(2.5 + len(labels) * 0.13, 18)
    figure = Figure((side * 1.1, side))
    axes = figure.subplots()
    if counts:
        axes.set_facecolor("#d1495b")
        picture = axes.imshow(
            np.ma.masked_equal(values, 0), norm=LogNorm(1, max(values.max(), 10)), cmap="Blues"
        )
        figure.colorbar(picture, shrink=0.5, label=legend, format="%d")
    else:
        figure.colorbar(axes.imshow(values, vmin=0, cmap="viridis"), shrink=0.5, label=legend)
    if len(labels) <= _MOST_TICKS:
        names = [label[:24] for label in labels]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
        axes.set_yticks(range(len(names)), names, fontsize=7)
    return Chart(figure)


def placement_picture(context: Context, label: str) -> Any:
    """How often each part of the frame lies inside one of the label's boxes, as an image."""
    corners = to_corners(context.placement.sample(label, 1500, generator(0)))
    xs, ys = (np.linspace(0, 1, count)[:, None] for count in (96, 72))
    across = (xs >= corners[:, 0]) & (xs <= corners[:, 2])
    down = (ys >= corners[:, 1]) & (ys <= corners[:, 3])
    cover = down.astype(np.float32) @ across.T.astype(np.float32)
    return np.ascontiguousarray(
        colormaps["magma"](cover / max(cover.max(), 1), bytes=True)[..., :3]
    )
