"""The `keras-googlenet` program: picks a command, and turns a user's mistake into one message."""

import errno
import faulthandler
import logging
import os
import re
import sys
import warnings
from argparse import SUPPRESS
from typing import NoReturn

from absl import flags as absl_flags
from absl import logging as absl_logging
from absl.flags import argparse_flags

from keras_googlenet import __version__
from keras_googlenet.cli import (
    benchmark,
    check,
    compare,
    demo,
    evaluate,
    export,
    predict,
    run,
    serve,
    summary,
    train,
)
from keras_googlenet.cli.output import printable
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.progress import logger

PROGRAM = "keras-googlenet"
COMMANDS = (run, demo, check, train, export, evaluate, compare, predict, benchmark, serve, summary)
# How TensorFlow, oneDNN and C++ say it.
OUT_OF_MEMORY = r"ResourceExhausted|MemoryError|bad_alloc|can't start new thread|(?i:out of memory)"
FULL_INSTALL = {"scipy", "tensorflow", "keras", "tensorflow_datasets", "sklearn", "grpc"}


class Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: object) -> None:
        super().__init__(inherited_absl_flags=None, **options)

    def error(self, message: str) -> NoReturn:
        print(f"error: {message}. See `{self.prog} --help`.", file=sys.stderr)
        sys.exit(2)


def build_parser() -> Parser:
    parser = Parser(prog=PROGRAM, description="From a folder of photos to a fast int8 GoogLeNet.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.__doc__,
            description=module.__doc__,
            epilog=f"example: {PROGRAM} {module.EXAMPLE}",
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument(
            "--verbose", action="store_true", help="show the libraries' logs and tracebacks"
        )
        command.set_defaults(execute=module.execute)
        _state_defaults(command)
    return parser


def _state_defaults(command: Parser) -> None:
    """Adds each flag's default to its help, unless that says it already."""
    for action in command._actions:
        optional = action.option_strings and not action.required and action.default != SUPPRESS
        if optional and "default" not in (text := action.help or ""):
            default = (
                "off" if action.nargs == 0 else "none" if action.default is None else action.default
            )
            action.help = f"{text} (default: {default})".lstrip()


def main() -> NoReturn:
    arguments = build_parser().parse_args()
    _prepare_process(arguments.verbose)
    try:
        arguments.execute(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _stop("Interrupted. Repeat the command to go on.", 130)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os._exit(141)
    except Exception as error:
        if arguments.verbose or (message := _explain(error)) is None:
            raise
        _stop(f"error: {message}", 1)
    sys.exit(0)


def _explain(error: Exception) -> str | None:
    """Returns a message for what the user can put right, and None for a fault of ours."""
    if isinstance(error, UsageError):
        return str(error)
    # TensorFlow and HDF5 wrap a full disk, and a photo that vanished, in errors of their own.
    if os.strerror(errno.ENOSPC) in str(error):
        return "The disk is full. Free some space, then repeat the command to go on."
    if isinstance(error, MemoryError) or re.search(OUT_OF_MEMORY, f"{error!r} {error}"):
        return (
            "Out of memory. Close other programs, or lower --batch-size or --image-size. Training "
            "goes on from its last whole epoch if the command is the same."
        )
    if "UnreadableImageError: " in str(error):
        return str(error).rpartition("UnreadableImageError: ")[2].splitlines()[0]
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    if isinstance(error, ModuleNotFoundError) and error.name in FULL_INSTALL:
        return f"This needs {error.name}, which only the full install has."
    return None


def _stop(message: str, code: int) -> NoReturn:
    sys.stdout.flush()
    print(printable(" ".join(message.split())), file=sys.stderr, flush=True)
    os._exit(
        code
    )  # Input threads may be in the middle of a batch, and would hold up a normal exit.


def _prepare_process(verbose: bool) -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TensorFlow leaves oneDNN off on processors without AVX-512, where it is still a third faster.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("NO_GCE_CHECK", "true")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if not verbose:
        # Native code writes to descriptor 2 whatever its log level, so Python gets its own copy.
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        faulthandler.enable(sys.stderr)
        warnings.simplefilter("ignore")
        for name in ("tensorflow", "absl", "huggingface_hub", "matplotlib"):
            logging.getLogger(name).addFilter(lambda record: False)
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    absl_flags.FLAGS.mark_as_parsed()
    logger.addHandler(absl_logging.PythonHandler(sys.stderr, logging.Formatter("%(message)s")))
    logger.setLevel(logging.INFO)
    logger.propagate = False
