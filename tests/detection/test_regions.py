import dataclasses
import sys

import numpy as np
import pytest
import urllib3
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.bundle.demo import write_shapes
from keras_googlenet.bundle.rcnn import job, sampling
from keras_googlenet.images.augmentation import Unshifted
from keras_googlenet.images.decoding import decode
from keras_googlenet.images.shapes import draw_scene
from keras_googlenet.inference.boxes import overlaps
from keras_googlenet.regions import geometry, proposals
from tests.support import command_json


@pytest.fixture
def small(monkeypatch):
    """Selective search takes a second at the real size."""
    monkeypatch.setattr(proposals, "LONG_SIDE", 160)
    monkeypatch.setattr(proposals, "LEAST_SIDE", 10)


def test_proposals_repeat_cover_the_objects_and_are_cached(small, tmp_path, monkeypatch):
    image, found = draw_scene(3)
    first = proposals.Proposer("rcnn", cache=tmp_path)(image)
    np.testing.assert_array_equal(proposals.Proposer("rcnn")(image), first)
    assert len(proposals.Proposer("paper")(image)) < len(first)
    truth = np.array([corners for _, *corners in found]) / (image.size * 2)
    assert overlaps(truth, first).max(1).min() > 0.8
    assert np.triu(overlaps(first, first), 1).max() <= proposals.SAME_REGION
    monkeypatch.setitem(sys.modules, "cv2.ximgproc", None)
    np.testing.assert_array_equal(proposals.Proposer("rcnn", cache=tmp_path)(image), first)
    with pytest.raises(kg.UsageError, match=r'pip install "\.\[rcnn\]"'):
        proposals.Proposer("paper", cache=tmp_path)(image)


def test_a_warped_region_has_context_and_the_mean_colour_past_the_edge():
    (view,) = geometry.warp(Image.new("RGB", (90, 50), "red"), np.array([[0, 0, 1, 1]]), (227, 227))
    assert (view[18:-18, 18:-18] == (255, 0, 0)).all()
    assert (view[:12] == geometry.MEAN_COLOUR).all() and (
        view[:, -13:] == geometry.MEAN_COLOUR
    ).all()


@given(st.integers(0, 2**32 - 1))
def test_offsets_move_a_region_onto_its_object(seed):
    regions, objects = np.random.default_rng(seed).uniform(0, 0.35, (2, 5, 4)) + np.array(
        [0, 0, 0.6, 0.6]
    )
    np.testing.assert_allclose(geometry.moved(regions, geometry.offsets(regions, objects)), objects)


def test_a_region_is_labelled_by_what_it_shows(small, voc, tmp_path):
    for index in range(10):
        image = draw_scene(index)[0].convert("L").convert("RGB")
        image.paste("red", (20 + index, 30, 80, 90))
        image.save(tmp_path / f"{index}.png")
        text = voc([("Background", 20 + index, 30, 80, 90)], image.size)
        (tmp_path / f"{index}.xml").write_text(text)
    regions = sampling.Sampler(
        kg.load_dataset(tmp_path), proposals.Proposer("rcnn"), 64, 0
    ).regions()
    assert regions.labels == ("Background", "(background)")
    names = [{photo.name for photo in regions.splits[split]} for split in ("train", "validation")]
    assert all(names) and not names[0] & names[1]
    shares = {label: [] for label in regions.labels}
    for photo in regions.photos:
        pixels = np.asarray(proposals.working_copy(photo.source), int)
        shares[photo.labels[0]].append((pixels[..., 0] - pixels[..., 1] > 128).mean())
    assert min(shares["Background"]) > 0.35 > np.median(shares["(background)"])


def test_a_region_is_only_ever_mirrored(photos):
    data = kg.load_dataset(photos, 64, 8, augmentation=kg.Augmentation(area=(0.3, 0.5)))
    data = dataclasses.replace(data, fixed_views=Unshifted())
    photo = data.labelled("train")[:1]
    whole = Unshifted(flip=False).apply(decode(photo[0].source), (64, 64), np.random.default_rng(0))
    stream = data.random_views(photo, [data.targets(photo)], (64, 64), 8, data.augmentation, 0)
    views, _ = next(stream.as_numpy_iterator())
    seen = {view.astype(np.uint8).tobytes() for view in views}
    assert seen == {whole.tobytes(), whole[:, ::-1].tobytes()}


@pytest.mark.slow
def test_a_stopped_run_is_not_resumed_on_other_photos(small, tmp_path, monkeypatch):
    data, out = tmp_path / "data", tmp_path / "out"
    fields = {"detector": "rcnn", "weights": None, "width": 0.25, "image_size": 64, "epochs": 1}
    monkeypatch.setattr(job, "Proposer", None)  # Stops it once the proposing network is made.
    write_shapes(data, 30)
    with pytest.raises(TypeError):
        kg.run(data, out, **fields)
    write_shapes(data, 35)
    with pytest.raises(kg.UsageError, match="other data"):
        kg.run(data, out, **fields)


@pytest.mark.slow
def test_the_whole_pipeline(small, tmp_path, monkeypatch):
    data, out = tmp_path / "data", tmp_path / "out"
    write_shapes(data, 150)
    monkeypatch.setattr(job, "PROPOSER_SIDE", 64)
    fields = {"weights": None, "width": 0.25, "image_size": 64, "epochs": 4, "batch_size": 16}
    report = kg.run(data, out, detector="rcnn", box_regression=True, **fields)
    assert report.task == "detection" and report.accuracy.exported.map50 > 0.8
    assert report.regions.coverage > 0.95 and report.regions.macs > 10 * report.model.macs
    assert "does not drop into a phone" in (out / "report.html").read_text()

    result = kg.evaluate(out, data)
    assert result.map50 == pytest.approx(report.accuracy.exported.map50, abs=0.005)
    assert not result.learnt.any()
    ensemble = kg.evaluate([out, out], data)
    assert ensemble.models == 2 and ensemble.map50 == pytest.approx(result.map50)
    photo = data / "test/0000.png"
    found = kg.open_model(out).predict(photo)
    with kg.serve(out, port=0) as server:
        reply = urllib3.request("POST", f"{server.url}:predict", body=photo.read_bytes()).json()
        assert kg.open_model(server.url).predict(photo) == found
    np.testing.assert_allclose(reply["predictions"][0]["boxes"], [d.box for d in found], atol=0.01)
    assert command_json("predict", out, photo)["detections"]
    assert command_json("benchmark", out, "--runs=2")["results"]

    # A second run trains nothing again.
    monkeypatch.setattr("keras_googlenet.training.fitting._fit", None)
    assert kg.run(data, out, detector="rcnn", **fields).version == 2
