"""Train a model. The same command again resumes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import command_line, print_json, printable
from keras_googlenet.core.cost import PAPER_MACS, round_up
from keras_googlenet.core.workspace import TRAINED_FILE

EXAMPLE = "train photos/ --out result/ --epochs 10"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_job(parser)
    flags.add_training(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.training.options import TrainOptions

    options = flags.record(TrainOptions, arguments)
    from keras_googlenet.graph.reading import count_cost
    from keras_googlenet.models.catalog import DEFAULT
    from keras_googlenet.training.fitting import train

    training = train(arguments.data, arguments.out, options, data_dir=arguments.data_dir)
    path, best = Path(arguments.out, TRAINED_FILE), training.best
    name = f"val_{training.metric}"
    if arguments.json:
        result = {"model": str(path), "best_epoch": best["epoch"], name: best[name]}
        print_json(result | {"history": training.history})
        return
    print(
        f"Kept epoch {best['epoch']:.0f} of {len(training.history)}, with {best[name]:.1%} on the "
        f"validation photos that chose it: {printable(path)}"
    )
    data_dir = ["--data-dir", Path(arguments.data_dir)] if arguments.data_dir else []
    words = [
        "export",
        path,
        "--data",
        Path(arguments.data),
        *data_dir,
        "--out",
        Path(arguments.out),
    ]
    if (
        training.settings["model"] != DEFAULT
        and (macs := count_cost(training.model).macs) > PAPER_MACS
    ):
        words += ["--max-macs", f"{round_up(macs):.2g}"]
    print(f"\nNext:\n  {command_line(*words)}")
