"""The benchmark page and the web example, on LiteRT.js in Chromium."""

import json
import re
import shutil

import pytest
import urllib3
from starlette.staticfiles import StaticFiles

import keras_googlenet as kg
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.devices.browser import install_litert_js
from keras_googlenet.serving import hosting
from tests.support import ROOT, read_samples, spec, started

pytestmark = pytest.mark.runtimes
RUN_SAMPLE = """async (pixels) => {
  const { loadAndCompile, Tensor } = await import("@litertjs/core");
  const model = await loadAndCompile("model.tflite", { accelerator: "wasm" });
  const [output] = await model.run(new Tensor(new Uint8Array(pixels), [1, 64, 64, 3]));
  return [...await output.data()];
}"""


@pytest.fixture(scope="module")
def library():
    folder = install_litert_js()
    assert folder
    return folder


@pytest.fixture
def page(library):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )
        yield browser.new_page(viewport={"width": 360, "height": 740})
        browser.close()


def test_the_page_sends_its_timings_and_classifies_a_photo(page, bundle, photos, tmp_path):
    odd, names = tmp_path / "<b>.tflite", ["a", "b", "</script><img src=x>"]
    odd.write_bytes(add_metadata((bundle / "model.tflite").read_bytes(), spec(labels=names)))
    with started("benchmark", bundle, odd, "--device=browser", "--runs=5", "--json") as process:
        origin, secret = re.search(
            r"(http://127.0.0.1:\d+)(\S+)", process.stderr.readline()
        ).groups()
        assert urllib3.request("GET", f"{origin}/0.tflite").status == 404
        assert urllib3.request("POST", f"{origin}{secret}timings", json=[1]).status == 400
        page.goto(origin + secret)
        results = json.loads(process.communicate(timeout=120)[0])["results"]
    assert [row["model"] for row in results] == [str(bundle), str(odd)]
    assert all(0 < r["p50_ms"] <= r["p95_ms"] and "Chrome" in r["device"] for r in results)

    page.wait_for_selector("input:enabled", state="attached")
    page.set_input_files("input", photos / "test/red/0.jpg")
    page.get_by_text("stays on this device").wait_for()
    best = [text.rpartition(" ")[0] for text in page.locator("li:first-child").all_inner_texts()]
    assert best == ["red", names[2]]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_web_example_and_the_samples_agree_with_predict(
    page, library, bundle, photos, tmp_path
):
    for file in (ROOT / "export/web/index.html", bundle / "model.tflite", bundle / "labels.txt"):
        shutil.copy(file, tmp_path)
    shutil.copytree(library, tmp_path / "node_modules/@litertjs")
    model, photo = kg.Classifier(bundle), photos / "test/blue/0.jpg"
    with (
        hosting.listen("127.0.0.1", 0) as port,
        hosting.hosted(StaticFiles(directory=tmp_path), port),
    ):
        page.goto(f"http://127.0.0.1:{port.getsockname()[1]}/index.html")
        page.wait_for_selector("input:enabled")
        page.set_input_files("input", photo)
        label, probability = page.wait_for_selector("output:not(:empty)").inner_text().split()
        best = model.predict(photo)[0]
        assert (label, float(probability)) == (
            best.label,
            pytest.approx(best.probability, abs=0.02),
        )
        for sample in read_samples(bundle):
            pixels = model.prepare(bundle / "samples" / sample["photo"]).ravel().tolist()
            assert page.evaluate(RUN_SAMPLE, pixels) == pytest.approx(
                sample["probabilities"], abs=0.02
            )
