"""The benchmark page and the web example, on LiteRT.js in Chromium."""

import base64
import json
import re
import shutil
import signal

import numpy as np
import pillow_heif
import pytest
import urllib3
from PIL import Image, ImageCms
from starlette.staticfiles import StaticFiles

import keras_googlenet as kg
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.devices.browser import install_litert_js
from keras_googlenet.images.framing import load_pixels
from keras_googlenet.serving import hosting
from tests.support import COLOURS, ROOT, draw, read_samples, spec, started

pytestmark = pytest.mark.runtimes
FAKE_CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
FRAME = """async ([framing, height, width]) => {
  const { frame, readPhoto } = await import("./photos.js");
  const photo = await readPhoto(document.querySelector("#probe").files[0]);
  return frame(photo, framing, height, width).toBase64();
}"""
# Holds the next photo's decoding until `release()`, as if it were very large.
DELAY = """() => {
  const stock = createImageBitmap;
  window.createImageBitmap = (...given) => {
    window.createImageBitmap = stock;
    return new Promise((resume) => window.release = async () => {
      resume(await stock(...given));
      await new Promise((done) => setTimeout(done, 300));
    });
  };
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
            executable_path=shutil.which("chromium"),
            args=["--disable-gpu", "--disable-quic", *FAKE_CAMERA],
        )
        yield browser.new_page(viewport={"width": 360, "height": 740})
        browser.close()


@pytest.fixture
def example(page, library, bundle, tmp_path):
    """Opens the web example, with the bundle's model unless the test has put another there."""
    shutil.copytree(ROOT / "export/web", tmp_path, dirs_exist_ok=True)
    shutil.copytree(library, tmp_path / "node_modules/@litertjs", dirs_exist_ok=True)
    if not (tmp_path / "model.tflite").exists():
        shutil.copy(bundle / "model.tflite", tmp_path)
    with (
        hosting.listen("127.0.0.1", 0) as port,
        hosting.hosted(StaticFiles(directory=tmp_path), port),
    ):
        page.goto(f"http://127.0.0.1:{port.getsockname()[1]}/index.html")
        page.wait_for_selector("input:enabled")
        yield page


def pick(page, photo, shown):
    page.set_input_files("input", photo)
    return page.wait_for_selector(f"{shown}:not(:empty)").inner_text()


def try_awkward_picks(page, shown, photos, white, folder):
    assert pick(page, white, shown) == "not sure"
    (folder / "text.jpg").write_text("text")
    pillow_heif.from_pillow(draw(COLOURS["red"], 0)).save(folder / "photo.heic")
    for name, advice in ("text.jpg", "Choose a JPEG"), ("photo.heic", "cannot read HEIC"):
        page.set_input_files("input", folder / name)
        page.get_by_text(advice).wait_for()
        assert not page.locator(shown).first.inner_text()
    page.evaluate(DELAY)
    page.set_input_files("input", photos / "test/blue/0.jpg")
    pick(page, photos / "test/red/0.jpg", shown)
    page.evaluate("release()")
    assert page.locator(shown).first.inner_text().startswith("red")


def test_the_page_sends_its_timings_and_classifies_a_photo(page, bundle, photos, white, tmp_path):
    odd, names = tmp_path / "<b>.tflite", ["a", "b", "</script><img src=x>"]
    several = spec(labels=names, task="multi-label", framing="centre", thresholds=(0, 1.1, 0))
    odd.write_bytes(add_metadata((bundle / "model.tflite").read_bytes(), several))
    with started("benchmark", bundle, odd, "--device=browser", "--runs=5", "--json") as process:
        origin, secret = re.search(
            r"(http://127.0.0.1:\d+)(\S+)", process.stderr.readline()
        ).groups()
        assert urllib3.request("GET", f"{origin}/0.tflite").status == 404
        assert urllib3.request("POST", f"{origin}{secret}timings", json=[1]).status == 400
        page.goto(origin + secret)
        results = json.loads(process.stdout.readline())["results"]
        page.reload()
        assert json.loads(process.stdout.readline())["results"] != results
        page.get_by_text("in the terminal too").wait_for()
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0
    assert [row["model"] for row in results] == [str(bundle), str(odd)]
    assert all(0 < r["p50_ms"] <= r["p95_ms"] and "Chrome" in r["device"] for r in results)

    page.wait_for_selector("input:enabled", state="attached")
    page.set_input_files("input", photos / "test/red/0.jpg")
    page.get_by_text("stays on this device").wait_for()
    best = [text.rpartition(" ")[0] for text in page.locator("li:first-child").all_inner_texts()]
    assert best == ["red", names[2]]
    assert page.locator(".answer").all_inner_texts() == ["red", f"{names[2]}, a"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for canvas, path in zip(page.locator("canvas").all(), (bundle, odd), strict=True):
        seen = canvas.evaluate("(c) => [...c.getContext('2d').getImageData(0, 0, 64, 64).data]")
        wanted = kg.Classifier(path).prepare(photos / "test/red/0.jpg")
        np.testing.assert_allclose(np.reshape(seen, (64, 64, 4))[..., :3], wanted, atol=1)

    try_awkward_picks(page, ".answer", photos, white, tmp_path)
    page.get_by_text("Time again").click()
    page.get_by_text("on this page only").wait_for()


def test_the_example_obeys_the_file(model_file, agrees, example, bundle, photos, white):
    samples = [bundle / "samples" / sample["input"] for sample in read_samples(bundle)]
    for photo in (*samples, *photos.glob("test/*/0.jpg"), white):
        agrees(pick(example, photo, "output"), photo)


def test_the_example_answers_the_last_pick_or_says_why_not(example, photos, white, tmp_path):
    try_awkward_picks(example, "output", photos, white, tmp_path)
    (tmp_path / "model.tflite").unlink()
    example.route("**/*", lambda route: route.continue_())  # This turns the cache off.
    example.reload()
    example.get_by_text("Copy a bundle's model.tflite").wait_for()


@pytest.fixture
def with_detector(detector, tmp_path):
    shutil.copy(detector / "model.tflite", tmp_path)


def test_the_example_draws_a_detectors_boxes(with_detector, example, detector, shapes):
    for photo in sorted(shapes.glob("test/*.png"))[:5]:
        example.evaluate("""() => {
          window.drawn = [];
          CanvasRenderingContext2D.prototype.strokeRect =
            (x, y, w, h) => drawn.unshift([x, y, x + w, y + h]);
        }""")
        wanted, lines = kg.Detector(detector).predict(photo), pick(example, photo, "output")
        assert [line.split()[0] for line in lines.splitlines()] == [each.label for each in wanted]
        np.testing.assert_allclose(example.evaluate("drawn"), [each.box for each in wanted], atol=2)


def test_the_example_follows_the_camera_until_a_photo_is_picked(example, photos):
    example.get_by_text("Use the camera").click()
    example.wait_for_selector("output:not(:empty)")
    first = example.evaluate("document.querySelector('canvas').toDataURL()")
    example.wait_for_function(
        "(old) => document.querySelector('canvas').toDataURL() != old", arg=first
    )
    assert pick(example, photos / "test/red/0.jpg", "output").startswith("red")
    example.wait_for_timeout(300)
    assert example.locator("output").inner_text().startswith("red")
    example.evaluate(
        "() => { navigator.mediaDevices.getUserMedia = () => Promise.reject(new Error('denied')); }"
    )
    example.get_by_text("Use the camera").click()
    example.get_by_text("not available (denied)").wait_for()


def test_the_reports_fit_a_phone_and_need_no_other_file(page, bundle, detector):
    for folder in (bundle, detector):
        page.set_content((folder / "report.html").read_text())
        page.click("summary")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate(
            "[...document.querySelectorAll('.scroll')].every((e) => e.scrollWidth <= e.clientWidth)"
        )
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")


@pytest.mark.parametrize("framing", ["whole", "centre"])
def test_real_photos_get_the_pixels_of_predict(example, framing, real_data, tmp_path):
    example.evaluate("""document.body.innerHTML = '<input id="probe" type="file">'""")

    def gaps(photo, size):
        example.set_input_files("#probe", photo)
        seen = np.frombuffer(base64.b64decode(example.evaluate(FRAME, [framing, *size])), np.uint8)
        wanted = load_pixels(photo, spec(framing=framing).replace(size=size))
        return np.abs(seen.astype(int) - wanted.ravel())

    photos = sorted(real_data.glob("flowers/test/*/*.jpg"))[::40]
    photos += sorted(real_data.glob("insects/test/*/*.jpg"))[::20]
    for photo in photos:
        assert gaps(photo, (224, 224)).max() <= 1, photo
    # Turned, with a colour profile, clear, and so large that `predict` decodes it at a fraction.
    image, exif = Image.open(photos[0]), Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    image.save(tmp_path / "turned.jpg", exif=exif, icc_profile=swapped)
    image.resize((4000, 3000), Image.Resampling.BICUBIC).save(tmp_path / "large.jpg")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(tmp_path / "clear.png")
    for name in ("turned.jpg", "large.jpg", "clear.png"):
        assert gaps(tmp_path / name, (160, 224)).mean() < 1, name
