import numpy as np
import pytest
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.inference.prediction import Predictor
from tests.support import COLOURS, command_json, draw


class Brightness(Predictor):
    spec = kg.ModelSpec(("dark", "light"))

    def run(self, batch):
        return np.array([[1 - pixels.mean() / 255, pixels.mean() / 255] for pixels in batch])


def resized(photo, short_side):
    size = [round(side * short_side / min(photo.size)) for side in photo.size]
    return np.asarray(photo.resize(size, Image.Resampling.BILINEAR))


def five(square):
    far = len(square) - 224
    corners = [(0, 0), (0, far), (far, 0), (far, far), (far // 2, far // 2)]
    return [square[y : y + 224, x : x + 224] for y, x in corners]


def squares(pixels):
    side, room = min(pixels.shape[:2]), abs(pixels.shape[0] - pixels.shape[1])
    tall = pixels.shape[0] > side
    return [pixels[i : i + side] if tall else pixels[:, i : i + side] for i in (0, room // 2, room)]


def expected_views(photo, crops):
    """The papers' descriptions, on the whole resized photo."""
    if crops == 10:
        return five(squares(resized(photo, 256))[1])
    if crops == 144:
        parts = [s for side in (256, 288, 320, 352) for s in squares(resized(photo, side))]
        return [view for s in parts for view in (*five(s), resized(Image.fromarray(s), 224))]
    return [
        pixels[y : y + 224, x : x + 224]
        for pixels in (resized(photo, side) for side in (256, 384, 512))
        for y in np.linspace(0, pixels.shape[0] - 224, 5, dtype=int)
        for x in np.linspace(0, pixels.shape[1] - 224, 5, dtype=int)
    ]


@pytest.mark.parametrize("size", [(500, 375), (333, 601), (300, 300)])
@pytest.mark.parametrize("crops", [10, 144, 150])
def test_the_geometry_is_the_papers(crops, size):
    pixels = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    model, photo = kg.MultiCrop(Brightness(), crops), Image.fromarray(pixels)
    views = np.array(model.prepare(photo), int)
    assert len(views) == crops and (views[1::2] == views[::2, :, ::-1]).all()
    assert abs(views[::2] - expected_views(photo, crops)).max() <= 2
    assert model.run([list(views)])[0, 1] == pytest.approx(views.mean() / 255)


def test_predict_takes_several_models_and_crops(bundle, photos):
    photo, files = photos / "test/red/1.jpg", [bundle, bundle / "serving/1/model.tflite"]
    line = command_json("predict", *files, photo, "--crops", 144)
    assert line["ensemble"] == 2
    best = line["predictions"][0]
    expected = kg.MultiCrop(kg.Classifier(bundle)).predict(photo)[0]
    assert best == {"label": "red", "probability": pytest.approx(expected.probability)}
    with pytest.raises(kg.UsageError, match="same labels"):
        kg.Ensemble([Brightness(), kg.Classifier(bundle)])


def test_dense_and_crops_combine(bundle, photos):
    results = [
        kg.evaluate(bundle / "model.keras", photos, **options).answers[0].max()
        for options in ({"dense": True}, {"crops": 10}, {"dense": True, "crops": 10})
    ]
    assert results[2] == pytest.approx((results[0] + results[1]) / 2) != results[0]


@pytest.mark.parametrize("name", ["model.tflite", "model.keras"])
def test_the_explanation_lights_up_the_object(name, bundle):
    photo = Image.new("RGB", (128, 128), "grey")
    photo.paste(draw(COLOURS["red"], 0, (64, 64)), (64, 0))
    model = kg.open_model(bundle / name)
    heat = model.activation_map(model.prepare(photo), model.labels.index("red"))
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert row < len(heat) / 2 <= column
    picture = np.asarray(kg.explain(model, photo, "red"))[..., 0]
    assert picture[:224, 224:].mean() > picture[224:, :224].mean() + 30


def test_explanations_replace_no_file(bundle, photos, tmp_path):
    words = ["predict", bundle, photos / "test/red/1.jpg", "--explain", "--out", tmp_path]
    names = [command_json(*words)["explanation"] for _ in range(2)]
    assert names == [str(tmp_path / "1-cam.png"), str(tmp_path / "1-cam2.png")]
