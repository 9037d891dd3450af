import shutil
import unicodedata

import pytest
from PIL import Image

from keras_googlenet import UsageError, check_data
from tests.support import COLOURS, draw, write_classes


def found(inspection, kind):
    return [sorted(finding.subjects) for finding in inspection.findings if finding.kind == kind]


def test_litter_and_empty_folders_are_not_classes(tmp_path):
    write_classes(tmp_path, 10)
    for folder in ("__MACOSX", ".ipynb_checkpoints", "empty"):
        (tmp_path / folder).mkdir()
    shutil.copy(tmp_path / "red/0.jpg", tmp_path / "__MACOSX")
    for name in ("._0.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / "red" / name).write_text("not a photo")
    inspection = check_data(tmp_path)
    assert (inspection.labels, inspection.found, inspection.bad_files) == (tuple(COLOURS), 30, [])
    assert found(inspection, "empty_class") == [["empty"]]


def test_nesting_links_case_and_unicode(tmp_path):
    root, elsewhere = tmp_path / "data", write_classes(tmp_path / "elsewhere", 3)
    for seed, form in enumerate(("NFC", "NFD")):
        (folder := root / "Train" / unicodedata.normalize(form, "café") / "2024").mkdir(
            parents=True, exist_ok=True
        )
        draw("white", seed + 77).save(folder / f"фото{seed}.JFIF", "JPEG")
        draw("white", seed + 88).save(folder / f"no-ending{seed}", "PNG")
    (folder / "loop").symlink_to(root)
    (root / "Train" / "red").symlink_to(elsewhere / "red")
    inspection = check_data(root)
    assert {name: sum(n.values()) for name, n in inspection.summary()["classes"].items()} == {
        "café": 4,
        "red": 3,
    }
    assert len(found(inspection, "tiny_class")) == 2


def test_every_kind_of_bad_file_is_named_and_handled(tmp_path):
    train, test = (
        write_classes(tmp_path / "train", 30),
        write_classes(tmp_path / "test", 3, first_seed=500),
    )
    (train / "red/cut.jpg").write_bytes((train / "red/0.jpg").read_bytes()[:800])
    (train / "red/gone.jpg").symlink_to("nowhere")
    shutil.copy(train / "red/1.jpg", train / "blue/both.jpg")
    shutil.copy(test / "red/0.jpg", train / "red/leak.jpg")
    Image.open(train / "red/2.jpg").save(train / "red/copy.png")
    before = sorted(tmp_path.rglob("*"))
    inspection = check_data(tmp_path)
    inspection.require_trainable()
    assert found(inspection, "unreadable") == [
        [str(train / "red/cut.jpg")],
        [str(train / "red/gone.jpg")],
    ]
    assert found(inspection, "two_labels") == [
        [str(train / "blue/both.jpg"), str(train / "red/1.jpg")]
    ]
    assert found(inspection, "leak") == [[str(test / "red/0.jpg"), str(train / "red/leak.jpg")]]
    assert found(inspection, "duplicate") == [
        [str(train / "red/2.jpg"), str(train / "red/copy.png")]
    ]
    used = {photo.name for photos in inspection.splits.values() for photo in photos}
    assert used.isdisjoint([*inspection.bad_files, str(train / "red/leak.jpg")])
    assert len(inspection.splits["test"]) == 9
    assert sorted(tmp_path.rglob("*")) == before


def test_many_bad_files_stop_the_run(tmp_path):
    write_classes(tmp_path, 10)
    for index in range(3):
        (tmp_path / f"red/{index}.jpg").write_bytes(b"")
    with pytest.raises(UsageError, match=r"3 of 30 files.*0\.jpg"):
        check_data(tmp_path).require_trainable()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no photos"),
        (["1", "2"], "no training classes"),
        (["cats/1", "cats/2"], "one class, 'cats'"),
        (["a/1", "b/2"], "too few photos"),
        (["train/a/1", "train/b/2", "val/c/3"], "training lacks: 'c'"),
        (["train/a/1", "val/a/2", "validation/a/3"], "two folders for one split"),
        (["train/a/1", "train/b/2", "extra/3"], "also photos in 'extra'"),
    ],
)
def test_a_wrong_layout_says_what_was_found(files, message, tmp_path):
    for seed, name in enumerate(files):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        draw("red", seed).save(tmp_path / f"{name}.jpg")
    with pytest.raises(UsageError, match=message):
        check_data(tmp_path).require_trainable()


def test_a_class_can_be_called_train(tmp_path):
    write_classes(tmp_path, 3, {"bus": "red", "train": "blue"})
    assert check_data(tmp_path).labels == ("bus", "train")


def test_renaming_files_changes_neither_the_split_nor_the_fingerprint(tmp_path):
    before = check_data(write_classes(tmp_path, 10))
    for index, path in enumerate(sorted(tmp_path.glob("*/*"), reverse=True)):
        path.rename(path.with_name(f"new{index}.jpg"))
    assert check_data(tmp_path).fingerprint == before.fingerprint
    next(tmp_path.glob("*/*")).unlink()
    assert check_data(tmp_path).fingerprint != before.fingerprint
