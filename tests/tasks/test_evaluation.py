import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score

from keras_googlenet import Ensemble, UsageError
from keras_googlenet.bundle.comparing import sign_test
from keras_googlenet.data.photos import Photo
from keras_googlenet.images.decoding import UnreadableImageError
from keras_googlenet.inference.outputs import to_probabilities
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks import TASKS
from tests.support import SINGLE, compare, draw, spec


class Constant(Predictor):
    batch_size = 2

    def __init__(self, row, labels=("a", "b")):
        self.row, self.spec = row, spec(labels=labels)

    def run(self, batch):
        return np.array([self.row] * len(batch))


def scored(labels, answers, classes="ab", groups=None, **fields):
    groups = groups or range(1, len(labels) + 1)
    photos = [
        Photo(str(i), (x,), group=g) for i, (x, g) in enumerate(zip(labels, groups, strict=True))
    ]
    marks = SINGLE.marks(photos, tuple(classes))
    return SINGLE.evaluation(spec(labels=classes), photos, marks, np.array(answers), **fields)


def test_scores_by_value():
    result = scored("aaef", [np.arange(7.0, 0, -1) / 28] * 4, "abcdefg").summary()
    assert (result["count"], result["top1"], result["top5"]) == (4, 0.5, 0.75)
    assert result["per_class"]["a"] == {"count": 2, "top1": 1.0, "precision": 0.5}
    assert result["top1_interval"] == pytest.approx([0.15, 0.85], abs=0.001)


def test_near_copies_do_not_narrow_the_interval():
    once = scored("aabb", [[1, 0]] * 4)
    bursts = scored("aabb" * 10, [[1, 0]] * 40, groups=[1, 2, 3, 4] * 10)
    assert bursts.interval == pytest.approx(once.interval)


def test_a_figure_says_which_photos_were_trained_on():
    result = scored("aaab", [[1, 0]] * 4, learnt=np.array([True, True, False, False]))
    assert "on 2 of them, and the other 2 give 50.0%" in result.describe()
    assert "if the model trained on" in scored("ab", [[1, 0]] * 2, split="all").describe()


def test_one_answer_is_no_skill_however_lopsided_the_classes():
    skill, _, luck = scored("a" * 99 + "b", [[1, 0]] * 100).skill()
    assert skill <= luck < scored("a" * 99 + "b", [[1, 0]] * 99 + [[0, 1]]).skill()[0]
    truths = [0] * 198 + [1] * 2
    change = compare(np.eye(2)[truths], np.eye(2)[[0] * 200], truths)
    assert change.drop == 0.01 and not change.is_within(0.01)


@given(st.integers(0, 999), st.integers(1, 3))
def test_map_and_f1_are_scikit_learns(seed, digits):
    random = np.random.default_rng(seed)
    marks = (random.random((40, 4)) < 0.3) | np.eye(40, 4, dtype=bool)
    answers = (0.3 * marks + 0.7 * random.random(marks.shape)).round(digits)
    photos, model = [Photo(str(i), ()) for i in range(40)], spec(labels="abcd", task="multi-label")
    result = TASKS[model.task].evaluation(model, photos, marks.astype(np.int8), answers)
    assert result.map == pytest.approx(average_precision_score(marks, answers))
    assert result.f1 == pytest.approx(f1_score(marks, answers >= 0.5, average="macro"))
    assert result.interval[0] <= result.map <= result.interval[1]


def test_the_sign_test_by_value():
    assert sign_test(np.array([1] * 9 + [-1] + [0] * 50)) == pytest.approx(22 / 1024)
    assert sign_test(np.zeros(5)) == 1


def test_one_photo_in_any_form_is_not_a_list():
    model, photo = Constant([1, 0]), draw("red", 0)
    for one in (np.asarray(photo), np.asarray(photo.convert("L")), photo, "missing.jpg", b"junk"):
        assert len(list(model.probabilities(one))) == 1
    assert len(list(model.probabilities(np.stack([photo] * 5)))) == 5


def test_an_ensemble_averages_and_needs_equal_labels():
    best, _ = Ensemble([Constant([0.9, 0.1]), Constant([0.3, 0.7])]).predict(draw("red", 0))
    assert (best.label, best.probability) == ("a", pytest.approx(0.6))
    with pytest.raises(UsageError, match="same labels"):
        Ensemble([Constant([1, 0]), Constant([1, 0], ("b", "a"))])


def test_one_bad_photo_does_not_shift_the_others():
    rows = list(Constant([1, 0]).probabilities([draw("red", 0), b"junk", draw("red", 1)]))
    assert [isinstance(row, UnreadableImageError) for row in rows] == [False, True, False]


def test_a_photos_probabilities_depend_on_no_other_photo():
    logits, model = np.array([[0.25, 0.75], [-3, 9]]), spec(labels="ab", outputs="softmax logits")
    assert to_probabilities(logits[:1], model)[0] == pytest.approx([0.37754, 0.62246], abs=1e-5)
    assert (to_probabilities(logits[:1], model) == to_probabilities(logits, model)[:1]).all()
    with pytest.raises(UsageError, match="NaN"):
        to_probabilities(np.array([[np.nan, 1]]), model)
