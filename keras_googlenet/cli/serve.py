"""Serve a bundle with TF Serving, or with the built-in server where that cannot run."""

import contextlib
import signal
import sys
from argparse import ArgumentParser, Namespace

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import command_line, print_json

EXAMPLE = "serve result/ --port 8080"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="DIR", help="a bundle folder")
    parser.add_argument(
        "--engine",
        choices=("auto", "binary", "docker", "builtin"),
        default="auto",
        help="default: the first that can run here",
    )
    flags.add_address(parser, 8501)
    parser.add_argument("--grpc-port", type=int, default=8500, metavar="N", help="default: 8500")


def execute(arguments: Namespace) -> None:
    from keras_googlenet.report.records import curl_line
    from keras_googlenet.serving.launcher import serve

    # A closed terminal or a `kill` must stop TF Serving too.
    for stop in signal.Signals:
        nohup = stop.name == "SIGHUP" and signal.getsignal(stop) == signal.SIG_IGN
        if stop.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") and not nohup:
            signal.signal(stop, signal.default_int_handler)
    options = {name: getattr(arguments, name) for name in ("engine", "host", "port", "grpc_port")}
    with contextlib.suppress(KeyboardInterrupt), serve(arguments.bundle, **options) as server:
        curl = curl_line(server.url)
        if arguments.json:
            addresses = {"url": server.url, "grpc_url": server.grpc_url}
            print_json({"engine": server.engine, **addresses, "curl": curl})
        else:
            urls = " and ".join(filter(None, (server.url, server.grpc_url)))
            print(f"Serving at {urls} ({server.engine}). Ctrl-C stops it.\n\nTry:")
            print(f"  {command_line('predict', server.url, 'photo.jpg')}\n  {curl}")
        sys.stdout.flush()
        server.wait()
