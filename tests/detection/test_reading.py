import collections
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import keras_googlenet as kg
from keras_googlenet.data.boxes import tree
from keras_googlenet.data.boxes.sizes import suited_side
from keras_googlenet.data.photos import Box, Photo
from keras_googlenet.data.sources import list_photos
from keras_googlenet.images.decoding import decode
from keras_googlenet.images.shapes import SHAPES, draw_scene
from tests.support import command, write_classes

LAYOUTS = """labelimg voc,devkit voc,labelimg yolo,roboflow yolo,ultralytics yolo,cvat yolo
roboflow coco,stock coco,cvat coco""".replace("\n", ",").split(",")


def in_pixels(photo):
    size = decode(photo.source).size * 2
    return [(box.label, *np.rint(np.multiply(box.corners, size))) for box in photo.boxes]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_tools_layout_gives_the_same_boxes(layout, write_set, tmp_path):
    wanted, listing = write_set(layout), list_photos(tmp_path)
    assert {split: [*map(in_pixels, photos)] for split, photos in listing.splits.items()} == wanted
    assert (listing.classes, listing.findings) == (SHAPES, ())


def test_real_files_of_all_forms_agree(real_data):
    forms = ("voc", "coco", "yolo", "cvat", "coco/instances_default.json", "")
    listings = [list_photos(real_data / "boxes/formats" / form).splits["train"] for form in forms]
    first, *others = (
        {Path(p.name).name: sorted(in_pixels(p)) for p in photos} for photos in listings
    )
    assert sum(map(len, first.values())) == 273
    assert all(other == first for other in others)


def test_a_split_that_the_configuration_omits_is_found_by_its_folder(write_set, tmp_path):
    write_set("roboflow yolo")
    (tmp_path / "valid").rename(tmp_path / "test")
    assert {k: len(v) for k, v in list_photos(tmp_path).splits.items()} == {"train": 5, "test": 5}


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_boxes_land_on_the_object_whatever_exif_says(orientation, drawn_on, voc, tmp_path):
    stored = Image.new("RGB", (80, 40))
    ImageDraw.Draw(stored).rectangle((10, 4, 29, 13), "white")
    # The second photo's shape shows how the tool drew, which speaks for the first.
    for name, code in (("a", orientation), ("b", 6)):
        exif = Image.Exif()
        exif[0x0112] = code
        stored.save(tmp_path / f"{name}.png", exif=exif)
        seen = stored if drawn_on == "stored" else decode(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.xml").write_text(voc([("x", *seen.getbbox())], seen.size))
    for photo in list_photos(tmp_path).splits["train"]:
        assert in_pixels(photo) == [("x", *decode(photo.name).getbbox())]


def test_a_turned_photo_that_nothing_settles_is_named(write_set, tmp_path):
    write_set("labelimg yolo")
    exif = Image.Exif()
    exif[0x0112] = 6
    draw_scene(0)[0].save(tmp_path / "train/a b.0.png", exif=exif)
    assert kg.check_data(tmp_path).bad_files == [str(tmp_path / "train/a b.0.png")]


def test_check_counts_names_and_draws(voc, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    odd = [("a", 5, 5, 5, 30), ("a", 100, 50, 200, 100), ("b", 1, 1, 4, 4), ("b", 1, 1, 4, 4)]
    for index, boxes in enumerate([odd, [], *[[("a", 10, 10, 60, 60)]] * 6]):
        draw_scene(index)[0].save(data / f"{index}.png")
        (data / f"{index}.xml").write_text(voc(boxes, (160, 120)))
    result = json.loads(command("check", data, "--json", "--draw", tmp_path / "drawn").stdout)
    kinds = collections.Counter(finding["kind"] for finding in result["findings"])
    for kind in ("empty_box", "clipped_box", "repeated_box", "background", "small_object_class"):
        assert kinds[kind] == 1
    assert result["boxes"]["a"] == {"count": 7, "small": 0, "medium": 0, "large": 7}
    assert result["boxes"]["b"]["small"] == 1
    assert len([*tmp_path.glob("drawn/*/*.jpg")]) == 8
    assert "taken for data" in command("check", data, "--draw", data / "x", ok=False).stderr


@pytest.mark.parametrize(("small", "side"), [(0.2, 224), (0.06, 288), (0.01, 320)])
def test_the_input_suits_a_rare_class_of_small_objects(small, side):
    boxes = (Box("rare", 0, 0, small, small), *[Box("common", 0, 0, 0.5, 0.5)] * 30)
    assert suited_side([Photo("a.png", ("common", "rare"), boxes=boxes)]) == side


LAUGHS = (
    '<!DOCTYPE annotation [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>'
)


@pytest.mark.parametrize(
    ("layout", "name", "content", "cause"),
    [
        ("labelimg voc", "train/a b.0.xml", LAUGHS, "EntitiesForbidden"),
        ("labelimg voc", "train/a b.0.xml", "<annotation><object>", "no element found"),
        ("labelimg voc", "train/a b.0.xml", "<annotation><object/></annotation>", "lacks 'xmin'"),
        ("labelimg yolo", "train/a b.0.txt", "0 0.5 0.5 0.2", "4 numbers"),
        ("labelimg yolo", "train/a b.0.txt", "7 0.5 0.5 0.2 0.2", "class 7"),
        ("labelimg yolo", "train/a b.0.txt", "0 50 50 20 20", "not pixels"),
        ("labelimg yolo", "valid/classes.txt", "square\ndisc", "differently"),
        ("roboflow yolo", "data.yaml", "names: [a, b", "expected"),
        ("roboflow coco", "train/_annotations.coco.json", '{"images": [{"file_name"', "Expecting"),
    ],
)
def test_a_malformed_file_is_named(layout, name, content, cause, write_set, tmp_path):
    write_set(layout)
    (tmp_path / name).write_text(content)
    with pytest.raises(kg.UsageError, match=cause) as caught:
        list_photos(tmp_path)
    assert name in str(caught.value)


def test_an_oversized_file_is_refused_unread(write_set, tmp_path):
    write_set("labelimg voc")
    with (tmp_path / "train/a b.0.xml").open("ab") as file:
        file.truncate(tree.SMALL_FILE_BYTES + 1)
    with pytest.raises(kg.UsageError, match=r"a b\.0\.xml has 16 MB"):
        list_photos(tmp_path)


def test_class_names_in_yaml_stay_text(write_set, tmp_path):
    write_set("roboflow yolo")
    (tmp_path / "data.yaml").write_text("names:\n  0: no\n  1: 007\n  2: 1.50")
    assert list_photos(tmp_path).classes == ("no", "007", "1.50")


def test_stray_files_do_not_make_class_folders_a_box_set(tmp_path):
    write_classes(tmp_path, 2)
    (tmp_path / "classes.txt").write_text("red\ngreen")
    (tmp_path / "red/0.txt").write_text("a red disc")
    (tmp_path / "red/1.xml").write_text("<x:xmpmeta/>")
    (tmp_path / "about.json").write_text('{"images": ["red/0.jpg"]}')
    assert list_photos(tmp_path).classes == ("blue", "green", "red")
