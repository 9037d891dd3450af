"""Show shapes, weights and multiply-adds (MACs) for each layer, against the budget."""

import dataclasses
from argparse import ArgumentParser, Namespace

from keras_googlenet.cli.output import print_json, print_table
from keras_googlenet.core.cost import PAPER_MACS
from keras_googlenet.core.errors import require_range

EXAMPLE = "summary result/"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        default="googlenet",
        metavar="NAME|MODEL",
        help="a network's name (default: googlenet), a bundle, .tflite or .keras",
    )
    parser.add_argument(
        "--max-macs", type=float, default=PAPER_MACS, metavar="N", help="default: 1.5e9"
    )


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.summarizing import summarize

    require_range("--max-macs", arguments.max_macs, 1, 1e15)
    cost, budget = summarize(arguments.model), arguments.max_macs
    if arguments.json:
        totals = {
            "weights": cost.weights,
            "macs": cost.macs,
            "max_macs": budget,
            "within_budget": cost.macs <= budget,
        }
        print_json(totals | dataclasses.asdict(cost))
        return
    rows = [
        (
            row.name,
            "x".join(map(str, row.shape)),
            *(f"{n:,}" if n else "" for n in (row.weights, row.macs)),
        )
        for row in cost.layers
    ]
    print_table(
        ("layer", "output", "weights", "MACs"),
        [*rows, ("total", "", f"{cost.weights:,}", f"{cost.macs:,}")],
    )
    print(
        f"\n{cost.macs / budget:.1%} of the budget of {budget:,.0f} MACs: "
        f"{'within it' if cost.macs <= budget else 'over it'}."
    )
