import collections
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from keras_googlenet import check_data
from keras_googlenet.data import neighbours
from tests.support import command, write_classes


def scene(seed):
    """A wide view with its own shapes and colours."""
    random = np.random.default_rng(seed)
    colours = random.integers(256, size=(4, 3), dtype=np.uint8)
    image = Image.fromarray(colours[random.integers(4, size=(4, 12))])
    return image.resize((360, 120), Image.Resampling.BICUBIC)


def frame(seed, left=0):
    return scene(seed).crop((left, 0, left + 120, 120))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def subjects(inspection, kind):
    return [sorted(Path(s).stem for s in f.subjects) for f in inspection.findings if f.kind == kind]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_no_validation_frame_has_a_twin_in_training(mode, tmp_path):
    for video in range(20):
        for step in range(8):
            path = tmp_path / "ab"[video % 2] / f"{video}-{step}.jpg"
            save(frame(video, 3 * step).convert(mode), path)
    splits = check_data(tmp_path).splits
    train, validation = (
        {Path(p.name).stem.split("-")[0] for p in splits[split]}
        for split in ("train", "validation")
    )
    assert len(validation) == 4 and not train & validation


def test_near_copies_are_kept_and_reported_across_labels_and_splits(tmp_path):
    for seed in range(30):
        save(frame(seed), tmp_path / "train" / "ab"[seed % 2] / f"{seed}.jpg")
    save(frame(0).resize((70, 70)), tmp_path / "train/b/small.jpg", quality=40)
    before = check_data(tmp_path)
    save(frame(1, 4), tmp_path / "test/b/shifted.jpg")
    inspection = check_data(tmp_path)
    assert inspection.fingerprint == before.fingerprint
    assert subjects(inspection, "near_leak") == [["1", "shifted"]]
    assert not inspection.bad_files
    assert sorted(
        sorted(name for names in group.values() for name in names)
        for group in inspection.summary(relative=True)["groups"]
    ) == [["test/b/shifted.jpg", "train/b/1.jpg"], ["train/a/0.jpg", "train/b/small.jpg"]]
    shown = command("check", tmp_path).stdout
    assert "2, of 4 photos" in shown and "Near leak" in shown


def test_a_class_that_is_one_video_gives_stretches_of_it_and_says_so(tmp_path):
    for video, label in enumerate("ab"):
        for step in range(50):
            save(frame(video, 2 * step), tmp_path / label / f"{step}.jpg")
    inspection = check_data(tmp_path)
    assert subjects(inspection, "one_scene_class") == [["a", "b"]]
    for label in "ab":
        steps = {
            int(Path(p.name).stem) for p in inspection.splits["validation"] if label in p.labels
        }
        assert 6 <= len(steps) <= 14 and sum(step + 1 not in steps for step in steps) <= 3


def test_a_fixed_camera_does_not_chain(tmp_path):
    random = np.random.default_rng(0)
    for index in range(200):
        image = frame(0, int(random.integers(4)))
        if index % 2:
            ImageDraw.Draw(image).circle(random.uniform(10, 110, 2).tolist(), 4, "red")
        pixels = (image + random.normal(0, 3, (120, 120, 3))).clip(0, 255).astype(np.uint8)
        save(Image.fromarray(pixels), tmp_path / ("good", "marked")[index % 2] / f"{index}.jpg")
    counts = collections.Counter(p.labels for p in check_data(tmp_path).splits["validation"])
    assert len(counts) == 2 and all(15 <= count <= 25 for count in counts.values())


def test_similar_but_distinct_photos_are_not_grouped(tmp_path):
    summary = check_data(write_classes(tmp_path, 40)).summary()
    assert (summary["groups"], summary["splits"]["validation"]) == ([], 24)


def test_close_pairs_are_found_among_more_rows_than_are_compared_at_once():
    random = np.random.default_rng(0)
    count = 2 * neighbours.LEAF
    vectors = np.tile(random.normal(size=(count, 100)), (2, 1))
    vectors += random.normal(0, 0.1, vectors.shape)
    vectors *= neighbours.UNIT / np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = np.arange(2 * count)
    links = neighbours.spanning_links(vectors.astype(np.int16), np.full(len(rows), 0.1), rows)
    assert sorted(link[1:] for link in links) == [(i, i + count) for i in range(count)]
