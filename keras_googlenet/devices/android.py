"""Times models on an Android phone, with Google's `benchmark_model` over adb."""

import contextlib
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.progress import logger
from keras_googlenet.devices import program
from keras_googlenet.devices.adb import DisconnectedError, Phone, last_lines
from keras_googlenet.inference.latency import Benchmark

DELEGATES = ("cpu", "gpu", "npu")
LIBRARIES = ("libLiteRt*.so", "libQnn*.so")


def benchmark_android(
    models: Sequence[tuple[str, Path]],
    threads: Sequence[int] | None,
    runs: int,
    serial: str | None,
    delegate: str,
    binary: Path | None,
) -> list[Benchmark]:
    """Times each named `.tflite` at each thread count, and leaves nothing on the phone."""
    if delegate not in DELEGATES:
        raise UsageError(f"--delegate must be one of {DELEGATES}. Received: {delegate!r}")
    phone = Phone.find(serial)
    binary = _program_for(phone, binary)
    maker, product, release = (
        phone.read_property(f"ro.{name}")
        for name in ("product.manufacturer", "product.model", "build.version.release")
    )
    device = f"{maker} {product}, Android {release}".strip()
    libraries = [
        file for name in LIBRARIES if delegate != "cpu" for file in binary.parent.glob(name)
    ]
    results: list[Benchmark] = []
    with _folder_on(phone) as folder:
        phone.push(binary, f"{folder}/benchmark_model")
        phone.shell("chmod", "755", f"{folder}/benchmark_model")
        words = [f"{folder}/benchmark_model", f"--graph={folder}/model.tflite"]
        words += [f"--num_runs={runs}", "--report_peak_memory_footprint=true"]
        words += [f"--use_{delegate}=true"] * (delegate != "cpu")
        for library in libraries:
            phone.push(library, f"{folder}/{library.name}")
        if libraries:
            words = ["env", f"LD_LIBRARY_PATH={folder}", f"ADSP_LIBRARY_PATH={folder}", *words]
        if libraries and delegate == "npu":
            words += [f"--{kind}_library_path={folder}" for kind in ("dispatch", "compiler_plugin")]
        for name, path in models:
            phone.push(path, f"{folder}/model.tflite")
            for count in threads or ((1, 2, 4) if delegate == "cpu" else (1,)):
                logger.info("Timing %s on %s, threads: %d", name, device, count)
                output = f"{folder}/result-{len(results)}.pb"
                log = _run(
                    phone, [*words, f"--num_threads={count}", f"--result_file_path={output}"]
                )
                results.append(
                    Benchmark(
                        name,
                        device,
                        count,
                        delegate=program.describe_delegation(delegate, log),
                        size_mb=path.stat().st_size / 1e6,
                        **program.read_result(_fetch(phone, output)),
                    )
                )
    return results


def _program_for(phone: Phone, binary: Path | None) -> Path:
    wanted = program.built_for(binary) if binary else program.DOWNLOADED_ABI
    abis = phone.read_property("ro.product.cpu.abilist") or phone.read_property(
        "ro.product.cpu.abi"
    )
    if wanted and wanted not in abis.split(","):
        raise UsageError(
            f"benchmark_model is built for the ABI {wanted}, and this phone has {abis}. Pass a "
            "build for the phone with --benchmark-binary."
        )
    return binary or program.download()


@contextlib.contextmanager
def _folder_on(phone: Phone) -> Iterator[str]:
    folder = f"/data/local/tmp/keras-googlenet-{secrets.token_hex(4)}"
    phone.shell("mkdir", "-p", folder)
    try:
        yield folder
    except DisconnectedError as error:
        raise UsageError(f"{error} The folder {folder} is left on it.") from error
    finally:
        with contextlib.suppress(UsageError):
            phone.shell("rm", "-rf", folder)


def _run(phone: Phone, words: list[str]) -> str:
    result = phone.shell(*words, check=False)
    if ignored := re.search(r"Unconsumed cmdline flags:(.*)", result.stdout):
        raise UsageError(
            f"This benchmark_model ignored {ignored[1].strip()}, so it did not time what was "
            f"asked for. Use LiteRT's build, version {program.VERSION}."
        )
    if result.returncode:
        raise UsageError(f"benchmark_model failed on the phone: {last_lines(result.stdout)}")
    return result.stdout


def _fetch(phone: Phone, path: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        phone.pull(path, copy := Path(scratch, "result.pb"))
        return copy.read_bytes()
