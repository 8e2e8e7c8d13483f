"""Draws the ratios to the best peer. It reads JSON from standard input, and its argument is the SVG."""

import json
import sys

import matplotlib
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")


def main(path: str) -> None:
    """The input maps a model and a row to [median, min, max, target]."""
    models = json.load(sys.stdin)
    rows = list(dict.fromkeys(row for ratios in models.values() for row in ratios))
    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "plot"})
    figure = Figure(figsize=(7.5, 1.1 + len(rows) * (0.2 + 0.14 * len(models))), layout="constrained")
    axes = figure.subplots()
    height = 0.72 / len(models)
    for index, (model, ratios) in enumerate(models.items()):
        places = [rows.index(row) - 0.36 + (index + 0.5) * height for row in ratios]
        medians = [median for median, *_ in ratios.values()]
        axes.barh(places, medians, height, color=COLOURS[index % len(COLOURS)], label=model)
        for place, (median, low, high, target) in zip(places, ratios.values(), strict=True):
            axes.plot([low, high], [place, place], color="#333333", linewidth=0.8)
            mark = axes.vlines(target, place - height / 2, place + height / 2, color="black", linewidth=2)
            axes.annotate(f"{median:.2f}", (1.01, place), xycoords=("axes fraction", "data"), va="center")
    mark.set_label("Target")
    axes.axvline(1, color="#888888", linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="Times better than the best peer: median and range", ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
