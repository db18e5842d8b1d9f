"""Charts as PNG files. Users' own words stay out of them, where no font may have their letters."""

import io

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

PALETTE = [to_hex(colormaps["tab20"](i)) for i in (*range(0, 20, 2), *range(1, 20, 2))]
UNLABELLED = "#d4d4d4"


def loss_chart(stage: pd.DataFrame) -> bytes:
    figure, axes = _figure(3.2, 2.0)
    axes.plot(
        1 + np.arange(len(stage)), stage.loss, color=PALETTE[0], marker="." * (len(stage) < 30)
    )
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel="loss")
    return _png(figure)


def residual_chart(truth: np.ndarray, predicted: np.ndarray) -> bytes:
    figure, axes = _figure(5, 3.4)
    axes.axhline(0, color="grey", linewidth=1)
    axes.scatter(predicted, truth - predicted, 9, PALETTE[0], alpha=0.5, linewidths=0)
    axes.set(xlabel="prediction", ylabel="truth less prediction")
    return _png(figure)


def map_chart(places: np.ndarray, colours: pd.Series | None) -> bytes:
    figure, axes = _figure(5, 4)
    axes.set_axis_off()
    axes.scatter(
        places[:, 0],
        places[:, 1],
        s=10,
        c=PALETTE[0] if colours is None else UNLABELLED,
        linewidths=0,
    )
    if colours is not None and (known := colours.dropna()).size:
        x, y = places[known.index].T
        if isinstance(known.dtype, pd.CategoricalDtype):
            axes.scatter(x, y, s=14, c=np.take(PALETTE, known.cat.codes, mode="wrap"))
        else:
            figure.colorbar(axes.scatter(x, y, s=14, c=known), shrink=0.7)
    return _png(figure)


def comparison_chart(table: pd.DataFrame) -> bytes:
    """Of a table from `compare`."""
    has_depths = "layers" in table
    figure = Figure((9 if has_depths else 7, 4), layout="constrained")
    panels = figure.subplots(1, 1 + has_depths, squeeze=False)[0]
    across = "layers" if has_depths else "labels"
    for colour, (model, rows) in zip(
        PALETTE[::-1][10:], table.groupby("model", sort=False), strict=False
    ):
        if rows.depth.any():  # The constant answer would only stretch the axis.
            style = {"marker": "o", "color": colour, "linestyle": "-" if "deep" in model else ":"}
            panels[0].errorbar(
                rows[across], rows.score, rows.spread.fillna(0), label=model, capsize=3, **style
            )
            if has_depths:
                panels[1].semilogy(rows.layers, rows.gradient, **style)
    for axes, name in zip(panels, (table.metric[0], "first layer's gradient"), strict=False):
        axes.set(
            xscale="linear" if has_depths else "log",
            xlabel="hidden " * has_depths + across,
            ylabel=name,
        )
        axes.set_xticks(table[across].unique(), [f"{n:,}" for n in table[across].unique()])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False)
    return _png(figure)


def _figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="tight")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
    return buffer.getvalue()
