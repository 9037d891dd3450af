import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_googlenet import UsageError, check_data
from keras_googlenet.data import tables
from keras_googlenet.data.sources import list_photos
from tests.support import COLOURS, command_json, draw, write_classes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheet")
    for seed, name in enumerate(["img/a.jpg", "img/b c.jpg", "train/7.png", "test/7.png"]):
        (folder / name).parent.mkdir(exist_ok=True)
        draw("red", seed).save(folder / name)
    return folder


def read(folder, text):
    (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    listing = list_photos(folder / "labels.csv")
    assert listing.origin == str(folder / "labels.csv")
    return {
        Path(photo.name).relative_to(folder).as_posix(): photo.labels
        for photos in listing.splits.values()
        for photo in photos
    }


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nimg/a.jpg,cat\nimg/b c.jpg,dog\n",
        "\ufeffsep=;\r\nFile Name;Class;\r\nimg\\a.jpg;cat;\r\n;;\r\n.\\img\\b c.jpg; dog ;\r\n",
        'My photos,\n\nlabel\tpath\tnote\ncat\t"img/a.jpg"\ndog\tIMG/B C.JPG\tblurred',
        "id,breed\na,cat\nb c,dog\n",
        ",image_id,cat,dog,note\n0,a,1,0,blurred\n1,b c,0.0,TRUE,\n",
        "path,label\nC:\\Users\\me\\img\\a.jpg,cat\n/kaggle/input/img/b c.jpg,dog\n",
        "annotation_id,annotator,animal,id,image,lead_time\n"
        "1,1,cat,1,/data/upload/3/0a1b2c3d-a.jpg,2.5\n"
        "2,1,dog,2,/data/local-files/?d=pets/img/b%20c.jpg,1.5\n",
    ],
)
def test_every_program_s_file_gives_the_same_photos(folder, text):
    assert read(folder, text) == {"img/a.jpg": ("cat",), "img/b c.jpg": ("dog",)}


@pytest.mark.parametrize(
    "text",
    [
        "file,labels\na,dog | cat\nb c,\n",
        "file,label\na,dog\nb c,\nimg/a.jpg,cat\na.jpg,cat\n",
        'image,choice\na,"{""choices"": [""dog"", ""cat""]}"\nb c,\n',
        "file,cat,dog\na,1,1\nb c,0,0\n",
    ],
)
def test_several_labels_and_none(folder, text):
    assert read(folder, text) == {"img/a.jpg": ("cat", "dog"), "img/b c.jpg": ()}


def test_blanks_are_unlabelled_with_one_label_or_throughout_a_split(folder):
    assert read(folder, "file,label\na,cat\nb c,\n")["img/b c.jpg"] is None
    assert read(folder, "id,label,split\n7,a|b,train\n7,,Test\n") == {
        "train/7.png": ("a", "b"),
        "test/7.png": None,
    }


def test_a_missing_photo_is_not_taken_for_its_namesake(folder):
    assert list(read(folder, f"file,label\ncats/a.jpg,x\n{folder}/dogs/a.jpg,y\n")) == [
        "cats/a.jpg",
        "dogs/a.jpg",
    ]
    assert len(check_data(folder / "labels.csv").bad_files) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,cat\n", "no header"),
        ("file,label\n", "no rows"),
        ("file,label\na,café\n".encode("cp1252"), "CSV UTF-8"),
        ("file,label,class\na,b,c\n", "line 1: 'label', 'class' could each"),
        ("file,colour,size\na,red,big\n", "line 2: no column is called `label`"),
        ("file,label\na,#N/A\n", "line 2: '#N/A' is no label"),
        ("file,label\na,cat,dog\n", "line 2: 'dog' is in no column"),
        ("file,label\n\n,cat\n", "line 3: the row names no file"),
        ("file,label,split\na,cat,trian\n", "line 2: 'trian' is no split"),
        ("file,label,split\n7,cat,val\n", "line 2: '7' could be"),
        ("file,label,group\na,cat,1\na,dog,2\n", "line 3: .* Keep one group"),
        ("file,label\na,cat\nb,Cat\n", "line 3: 'Cat' is spelt 'cat' on line 2"),
        ("file,label\na,cat\nb,dog\nc,cat dog\n", r"line 4: .*'cat\|dog'"),
        ('file,label\na,"cat\nb,dog\n', "line 2: .* quotes"),
        ('file,label\na,"[{""x"": 1}]"\n', "line 2: .* not a JSON list"),
    ],
)
def test_an_unclear_file_gets_the_line_and_the_fix(folder, text, message):
    with pytest.raises(UsageError, match=message):
        read(folder, text)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="over the limit"):
        list_photos(tmp_path / "big.csv")


@given(st.text(',;\t"\n\r|{[a7/\\.\0é ', max_size=40))
def test_any_text_is_read_or_refused_with_a_message(folder, text):
    (folder / "any.csv").write_text(f"file,label\n{text}", "utf-8")
    try:
        check_data(folder / "any.csv")
    except UsageError as error:
        assert "any.csv" in str(error)


def test_groups_stay_whole_and_the_summary_can_hold_no_path(tmp_path):
    write_classes(tmp_path / "set", 20)
    draw("red", 99).save(tmp_path / "outside.jpg")
    rows = [(f"{c}/{i}.jpg", c, f"day {i // 4}") for c in COLOURS for i in range(20)]
    rows += [("../outside.jpg", "", ""), ("gone.jpg", "red", "")]
    csv.writer(text := io.StringIO()).writerows([("file", "label", "group"), *rows])
    (sheet := tmp_path / "set/labels.csv").write_text(text.getvalue())
    inspection = check_data(sheet)
    validation = inspection.splits["validation"]
    assert (len(validation), len({photo.group for photo in validation})) == (12, 1)
    summary = inspection.summary(relative=True)
    assert summary["origin"] == "labels.csv" and tmp_path.name not in json.dumps(summary)
    assert [f["subjects"] for f in summary["findings"]] == [("gone.jpg",), ("outside.jpg",)]
    assert inspection.relative(str(tmp_path / "set/red/\udcff.jpg")) == "red/?.jpg"
    assert len(command_json("check", sheet)["groups"]) == 5
