import pytest

from keras_googlenet import UsageError
from keras_googlenet.core import labels


@pytest.mark.parametrize(
    "content", ["cat\ncafé\n", "\ufeffcat\r\ncafé\r\n\r\n", "cat \rcafe\u0301"]
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert labels.parse_labels(content.encode(), "f") == ("cat", "café")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\n\nb", "line 2 is empty"),
        (b"a\nb\na", "lines 1 and 3"),
        ("é".encode("cp1252"), "not UTF-8"),
        ("a\nb".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_file_is_refused(content, message):
    with pytest.raises(UsageError, match=message):
        labels.parse_labels(content, "f")


def test_labels_must_be_there_and_match_the_outputs():
    with pytest.raises(UsageError, match="--labels FILE"):
        labels.resolve_labels(None, None, 2, "m")
    with pytest.raises(UsageError, match="3 classes, but there are 2"):
        labels.resolve_labels(["a", "b"], None, 3, "m")


def test_folders_match_by_name_or_synset():
    names = labels.imagenet_labels()
    assert len(set(names)) == 1000
    matched = labels.match_classes(
        ["n01443537", "Great_White_Shark", "n02012849", "n03126707"], names
    )
    assert list(matched.values()) == [1, 2, 134, 517]
    assert labels.match_classes(["a", "A"], ["A", "a"]) == {"a": 1, "A": 0}
    with pytest.raises(UsageError, match="'unicorn'"):
        labels.match_classes(["unicorn"], names)
