"""A stand-in for docker. It records each call, and `run` starts the built-in server."""

import csv
import json
import os
import sys
from pathlib import Path

words = sys.argv[1:]
with Path(os.environ["DOCKER_CALLS"]).open("a") as calls:
    print(json.dumps(words), file=calls)
if words[0] == "info":
    print(os.environ["DOCKER_PROCESSOR"])
    sys.exit(not os.environ["DOCKER_PROCESSOR"])
if words[0] == "run":
    (mount,) = csv.reader([words[words.index("--mount") + 1]])
    host, port, _ = words[words.index("--publish") + 1].split(":")
    serve = ["serve", mount[1].removeprefix("source="), "--host", host, "--port", port]
    os.execv(sys.executable, [sys.executable, "-m", "keras_googlenet", *serve, "--engine=builtin"])
