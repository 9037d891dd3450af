import json
from xml.sax.saxutils import escape

import pytest

from keras_googlenet.images.shapes import SHAPES, draw_scene


def voc_text(boxes, size, name=""):
    objects = "".join(
        f"<object><name>{escape(label)}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for label, a, b, c, d in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{name}</filename>{sides}{objects}</annotation>"


def yolo_text(boxes, size):
    w, h = size
    return "".join(
        f"{SHAPES.index(n)} {(a + c) / 2 / w} {(b + d) / 2 / h} {(c - a) / w} {(d - b) / h}\n"
        for n, a, b, c, d in boxes
    )


def coco_text(scenes, prefix=""):
    """As Roboflow writes it: ids from 0 and with gaps, and a parent category with no boxes."""
    categories = [{"id": 0, "name": "shapes"}]
    categories += [{"id": 3 * i + 1, "name": name} for i, name in enumerate(SHAPES)]
    images, annotations = [], []
    for index, (name, (image, boxes)) in enumerate(scenes.items()):
        sides = {"width": image.width, "height": image.height}
        images.append({"id": index, "file_name": f"{prefix}{name}.png", **sides})
        for label, a, b, c, d in boxes:
            place = {"category_id": 3 * SHAPES.index(label) + 1, "bbox": [a, b, c - a, d - b]}
            annotations.append({"id": len(annotations), "image_id": index, **place})
    return json.dumps({"categories": categories, "images": images, "annotations": annotations})


@pytest.fixture
def voc():
    return voc_text


@pytest.fixture
def write_set(tmp_path):
    """Writes the same scenes in a layout. Photos have the same names in every split."""

    def put(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content) if isinstance(content, str) else content.save(path)

    def write(layout):
        wanted = {}
        for split, folder, first in (("train", "train", 0), ("validation", "valid", 50)):
            scenes = {f"a b.{i}": draw_scene(first + i) for i in range(5)}
            wanted[split] = [boxes for _, boxes in scenes.values()]
            photos, notes = {
                "labelimg voc": (folder, folder),
                "labelimg yolo": (folder, folder),
                "devkit voc": ("JPEGImages", "Annotations"),
                "roboflow yolo": (f"{folder}/images", f"{folder}/labels"),
                "ultralytics yolo": (f"images/{folder}", f"labels/{folder}"),
                "cvat yolo": (f"obj_{split.title()}_data",) * 2,
                "roboflow coco": (folder, f"{folder}/_annotations.coco.json"),
                "stock coco": (f"{folder}2017", f"annotations/instances_{folder}2017.json"),
                "cvat coco": (f"images/{split}", f"annotations/instances_{split.title()}.json"),
            }[layout]
            if layout == "devkit voc":
                scenes = {folder + name: scene for name, scene in scenes.items()}
                put(f"ImageSets/Main/{folder}.txt", "\r\n".join(scenes))
            for name, (image, boxes) in scenes.items():
                put(f"{photos}/{name}.png", image)
                if layout.endswith("voc"):
                    put(f"{notes}/{name}.xml", voc_text(boxes, image.size, "renamed.png"))
                elif layout.endswith("yolo"):
                    put(f"{notes}/{name}.txt", yolo_text(boxes, image.size))
            if layout.endswith("coco"):
                put(notes, coco_text(scenes, "C:\\shots\\" * (layout == "stock coco")))
        names = f"names: {list(SHAPES)}"
        if layout == "roboflow yolo":
            put("data.yaml", f"train: ../train/images\nval: ../valid/images\n{names}")
        elif layout == "ultralytics yolo":
            put("set.yaml", f"path: /else/where\ntrain: images/train\nval: images/valid\n{names}")
        elif layout.endswith("yolo"):
            put("obj.names" if layout == "cvat yolo" else "train/classes.txt", "\n".join(SHAPES))
        return wanted

    return write
