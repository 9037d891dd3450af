import collections
import hashlib
import json

from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_googlenet import check_data
from keras_googlenet.data.inspection import digest
from keras_googlenet.data.photos import Photo
from keras_googlenet.data.splitting import hold_out
from tests.support import draw, write_classes


def photo(number, labels, group=None):
    return Photo(str(number), labels, None, hashlib.sha256(b"%d" % number).digest(), group)


def labels_of(photos):
    return collections.Counter(label for p in photos for label in p.labels)


def write_flat(folder, names):
    """Lossless and without random numbers, so that the digests never change."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (7 * int(name.split("/")[-1]), 0, 0)).save(folder / f"{name}.png")
    return folder


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 40)), min_size=1, max_size=150))
def test_the_split_is_stratified_and_keeps_groups_together(entries):
    photos = [photo(i, (label,), (label, n)) for i, (label, n) in enumerate(entries)]
    train, validation = hold_out(photos)
    assert len(train) + len(validation) == len(photos)
    assert not {p.group for p in train} & {p.group for p in validation}
    groups = collections.Counter(label for label, _ in set(entries))
    assert set(labels_of(train)) == set(groups)
    assert set(labels_of(validation)) == {label for label, count in groups.items() if count > 1}
    assert set(hold_out(photos[::-1])[1]) == set(validation)


@given(st.lists(st.tuples(st.sets(st.sampled_from("abcde")), st.integers(0, 20)), max_size=60))
def test_no_label_leaves_training(entries):
    photos = [photo(i, tuple(sorted(labels)), n) for i, (labels, n) in enumerate(entries)]
    train, validation = hold_out(photos)
    assert set(labels_of(train)) == set(labels_of(photos))
    assert not {p.group for p in train} & {p.group for p in validation}


def test_rare_labels_reach_both_sides():
    steps = {"half": 2, "third": 3, "rare": 97, "rarer": 401}
    photos = [photo(i, tuple(k for k, n in steps.items() if i % n == 1)) for i in range(1000)]
    _, validation = hold_out(photos)
    assert labels_of(validation) == {"half": 100, "third": 67, "rare": 2, "rarer": 1}
    assert 190 <= len(validation) <= 210


def test_adding_photos_moves_few_others():
    photos = [photo(i, ("ab"[i % 2],), i % 300) for i in range(1050)]
    before, after = set(hold_out(photos[:1000])[1]), set(hold_out(photos)[1])
    assert len(before - after) < 0.15 * len(before)


def test_loose_photos_go_to_train_unless_all_are_loose(tmp_path):
    write_classes(tmp_path / "train", 5)
    (tmp_path / "val").mkdir()
    for seed in range(10):
        draw("white", seed).save(tmp_path / ("train", "val")[seed % 2] / f"{seed}.jpg")
    assert [len(p) for p in check_data(tmp_path / "val").splits.values()] == [4, 1, 0]
    for held_out in (True, False):
        inspection = check_data(tmp_path)
        assert inspection.validation_from_train == held_out
        assert [len(p.labels) for p in inspection.splits["validation"]] == [1, 1, 1]
        assert sum(p.labels is None for p in inspection.splits["train"]) == 10
        write_classes(tmp_path / "val", 1, first_seed=500)


def test_format_1_keeps_its_fingerprint_but_not_its_loose_photos(tmp_path):
    names = [f"train/{'ab'[i % 2]}/{i}" if i % 5 else f"train/{i}" for i in range(31)]
    for extra, fingerprint, sizes in [
        (
            ["train/b/copies/1"],
            "4efc5d399afa2e6cd39f57761305e402be80640b715141e49d3c847d2f8a511b",
            [28, 4, 0],
        ),
        (
            ["val/b/31", "val/a/2", "val/33"],
            "6775ae0880570f3a78e0e762c4192a01ff73a30c0ceb80a778e93398ad40356c",
            [31, 2, 0],
        ),
    ]:
        old = check_data(write_flat(tmp_path / fingerprint, names + extra)).as_format_1()
        assert old.fingerprint == fingerprint
        assert [len(photos) for photos in old.splits.values()] == sizes
        assert all(p.labels and p.group and digest(p) == p.digest for p in old.splits["validation"])
    assert digest(Photo(str(tmp_path / "gone.jpg"), None)) is None


def test_the_released_training_folder_finds_its_split(real_data, tmp_path):
    from keras_googlenet.bundle.demo import write_digits

    write_digits(tmp_path)
    settings = json.loads((real_data / "released/format-1/training/settings.json").read_text())
    inspection = check_data(tmp_path)
    assert inspection.as_format_1().fingerprint == settings["data"]
    assert all(25 <= n <= 33 for n in labels_of(inspection.splits["validation"]).values())
