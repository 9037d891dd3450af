"""Train a model. The same command again resumes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import command_line, print_json, printable
from keras_googlenet.core.cost import PAPER_MACS, round_up
from keras_googlenet.core.workspace import TRAINED_FILE


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_job(parser)
    flags.add_training(parser)


def execute(arguments: Namespace) -> None:
    options = flags.training_arguments(arguments)
    from keras_googlenet.models.catalog import DEFAULT
    from keras_googlenet.models.cost import count_cost
    from keras_googlenet.training.fitting import train

    training = train(
        arguments.data,
        arguments.out,
        image_size=arguments.image_size,
        seed=arguments.seed,
        data_dir=arguments.data_dir,
        **options,
    )
    path, best = Path(arguments.out, TRAINED_FILE), training.best
    if arguments.json:
        print_json(
            {
                "model": str(path),
                "best_epoch": best["epoch"],
                "val_accuracy": best["val_accuracy"],
                "history": training.history,
            }
        )
        return
    print(
        f"Kept epoch {best['epoch']:.0f} of {len(training.history)}, with "
        f"{best['val_accuracy']:.1%} on validation: {printable(path)}"
    )
    data_dir = ["--data-dir", arguments.data_dir] if arguments.data_dir else []
    words = ["export", path, "--data", arguments.data, *data_dir, "--out", arguments.out]
    words += ["--no-mirror"] * (not arguments.mirror)
    if arguments.model != DEFAULT and (macs := count_cost(training.model).macs) > PAPER_MACS:
        words += ["--max-macs", f"{round_up(macs):.2g}"]
    print(f"\nNext:\n  {command_line(*words)}")
