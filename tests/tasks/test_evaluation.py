import numpy as np
import pytest

from keras_googlenet import Ensemble, UsageError
from keras_googlenet.data.photos import Photo
from keras_googlenet.images.decoding import UnreadableImageError
from keras_googlenet.inference.prediction import Predictor, as_probabilities
from keras_googlenet.tasks.classification.evaluation import tally
from tests.support import draw


class Constant(Predictor):
    size = (64, 64)
    batch_size = 2

    def __init__(self, row, labels=("a", "b")):
        self.row, self.labels = row, labels

    def run(self, batch):
        return np.array([self.row] * len(batch))


def test_scores_by_value():
    falling = np.arange(7.0, 0, -1) / 28
    photos = [Photo(str(i), label) for i, label in enumerate("aaefa")]
    result = tally(
        tuple("abcdefg"), photos, [falling] * 4 + [UnreadableImageError("4", "cut")]
    ).summary()
    assert (result["count"], result["top1"], result["top5"]) == (4, 0.5, 0.75)
    assert result["per_class"]["a"] == {"count": 2, "top1": 1.0, "precision": 0.5}
    assert result["top1_interval"] == pytest.approx([0.15, 0.85], abs=0.001)
    assert result["skipped"] == {"4": "cut"}


def test_an_ensemble_averages_and_needs_equal_labels():
    best, _ = Ensemble([Constant([0.9, 0.1]), Constant([0.3, 0.7])]).predict(draw("red", 0))
    assert (best.label, best.probability) == ("a", pytest.approx(0.6))
    with pytest.raises(UsageError, match="same labels"):
        Ensemble([Constant([1, 0]), Constant([1, 0], ("b", "a"))])


def test_one_bad_photo_does_not_shift_the_others():
    rows = list(Constant([1, 0]).probabilities([draw("red", 0), b"junk", draw("red", 1)]))
    assert [isinstance(row, UnreadableImageError) for row in rows] == [False, True, False]


def test_logits_become_probabilities_and_nan_is_refused():
    assert as_probabilities(np.log([[1.0, 3.0]]))[0] == pytest.approx([0.25, 0.75])
    with pytest.raises(UsageError, match="NaN"):
        as_probabilities(np.array([[np.nan, 1]]))
