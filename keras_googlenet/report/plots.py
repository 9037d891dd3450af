"""The report's plots, as data URLs."""

import base64
import io

from matplotlib.figure import Figure

from keras_googlenet.report.records import Report
from keras_googlenet.tasks import TASKS
from keras_googlenet.tasks.evaluation import figure_title

BLUE, GREY = "#1a5fb4", "#77767b"


def plot_candidates(report: Report) -> str | None:
    if len(report.candidates) < 2:
        return None
    figure = Figure((7, 3.2), layout="constrained")
    axes = figure.subplots()
    for row in report.candidates:
        point = row.latency_ms, -100 * (row.against_trained.drop if row.against_trained else 0)
        axes.scatter(*point, color=BLUE if row.chosen else GREY, zorder=2)
        label = f"{row.macs / 1e6:.0f}M, {row.input_size[0]} px" + ", chosen" * row.chosen
        axes.annotate(
            label, point, xytext=(0, 7), textcoords="offset points", ha="center", fontsize=8
        )
    axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
    axes.margins(0.2)
    axes.set(xlabel="Milliseconds for one photo", ylabel="Points against the trained model")
    return _data_url(figure)


def plot_training(report: Report) -> str | None:
    if not report.training or len(report.training.history) < 2:
        return None
    history = report.training.history
    metric = next(task.metric for task in TASKS.values() if task.metric in history[0])
    figure = Figure((7, 2.8), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), (metric, "loss"), strict=True):
        for key, label, colour in ((name, "training", GREY), (f"val_{name}", "validation", BLUE)):
            axes.plot(
                [row["epoch"] for row in history],
                [row[key] for row in history],
                ".-",
                color=colour,
                label=label,
            )
        axes.set(xlabel="Epoch", ylabel=figure_title(name))
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(frameon=False)
    return _data_url(figure)


def _data_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
