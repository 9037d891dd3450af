"""What Windows lacks is taken away, since the tests run on Linux alone."""

import ast
import subprocess
import sys

from tests.support import ROOT

PACKAGE = ROOT / "keras_googlenet"
WITHOUT_POSIX = """
import builtins, importlib, pkgutil, sys, types
import psutil

def ours_only(name, scope=None, *rest, stock=builtins.__import__, **options):
    if (scope or {}).get("__name__", "").startswith("keras_googlenet"):
        assert name not in {"fcntl", "grp", "pwd", "pty", "resource", "termios", "unittest"}, name
        if name in lacking:
            names = vars(stock(name)).items()
            return types.SimpleNamespace(**{k: v for k, v in names if k not in lacking[name]})
    return stock(name, scope, *rest, **options)

lacking = {
    "os": {"fork", "getuid", "killpg", "sched_getaffinity", "setsid", "uname"},
    "signal": {"SIGALRM", "SIGHUP", "SIGKILL", "SIGPIPE", "SIGQUIT", "SIGUSR1"},
    "socket": {"AF_UNIX"},
}
builtins.__import__ = ours_only
for module in pkgutil.walk_packages([sys.argv[1]], "keras_googlenet."):
    if not module.name.endswith(("__main__", "tfmot_process")):
        importlib.import_module(module.name)

from keras_googlenet.bundle import benchmark
from keras_googlenet.serving import engines

assert "Unix sockets" in engines.why_no_binary()
benchmark.sys = types.SimpleNamespace(platform="win32")
psutil.Process.memory_info = lambda _: types.SimpleNamespace(peak_wset=5e6)
assert benchmark._measure(sys.argv[2], 1, 2).p50_ms > 0
"""


def test_every_module_imports_and_benchmark_runs_without_posix(bundle):
    subprocess.run([sys.executable, "-c", WITHOUT_POSIX, PACKAGE, bundle], check=True)


def leaves_the_encoding_to_the_locale(call):
    name, keywords = getattr(call.func, "attr", ""), {each.arg for each in call.keywords}
    if "encoding" in keywords:
        return False
    if name == "open" and ast.unparse(call.func) not in ("os.open", "Image.open"):
        return not call.args or ast.unparse(call.args[0]) in ("'r'", "'w'", "'a'", "'x'")
    too_few = {"read_text": 0, "write_text": 1}.get(name) == len(call.args)
    return too_few or (name in ("run", "Popen", "check_output") and "text" in keywords)


def test_all_text_is_read_and_written_in_a_named_encoding():
    assert [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and leaves_the_encoding_to_the_locale(node)
    ] == []
