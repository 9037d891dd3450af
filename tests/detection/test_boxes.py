import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from keras_googlenet.conversion import graph_boxes
from keras_googlenet.data.photos import Box, Photo
from keras_googlenet.data.sources import list_photos
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.images.decoding import geometry
from keras_googlenet.inference import boxes
from keras_googlenet.tasks import TASKS
from keras_googlenet.tasks.detection.learning import BoxLoss, MeanAveragePrecision
from tests.support import spec

TASK, SPEC = TASKS["detection"], spec(task="detection")
seeds = st.integers(0, 2**32 - 1)


def as_answer(rows):
    rows = np.array(rows, np.float32).reshape(-1, 6)
    return boxes.suppress(rows[np.argsort(-rows[:, 4], kind="stable")], overlap=2)


def evaluation(photos, answers, model=SPEC):
    return TASK.evaluation(model, photos, TASK.marks(photos, model.labels), np.array(answers))


def by_pycocotools(photos, answers, labels):
    def entry(image, label, corners, **more):
        left, top, right, bottom = 1000 * np.array(corners, float)
        box = [left, top, right - left, bottom - top]
        return {"image_id": image, "category_id": label, "bbox": box, "area": 1} | more

    objects = [(index, box) for index, photo in enumerate(photos) for box in photo.boxes]
    truth = COCO()
    truth.dataset = {
        "images": [{"id": index} for index in range(len(photos))],
        "categories": [{"id": index} for index in range(len(labels))],
        # It would count a match with an id of 0 as a miss.
        "annotations": [
            entry(index, labels.index(box.label), box.corners, id=number, iscrowd=int(box.crowd))
            for number, (index, box) in enumerate(objects, 1)
        ],
    }
    truth.createIndex()
    found = [
        entry(index, int(row[5]), row[:4], score=row[4])
        for index, answer in enumerate(answers)
        for row in boxes.present(answer)
    ]
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    return judge.stats[1], judge.stats[0]


def random_scenes(seed, count=6):
    random, photos, answers = np.random.default_rng(seed), [], []
    for index in range(count):
        corners = random.uniform(0, 0.5, (random.integers(1, 8), 2))
        corners = np.hstack([corners, corners + random.uniform(0.2, 0.5, corners.shape)])
        kinds = random.integers(3, size=len(corners))
        crowds = (random.random(len(corners)) < 0.2) & (index > 0)
        found = [Box("abc"[k], *c, w, w) for k, c, w in zip(kinds, corners, crowds, strict=True)]
        photos.append(Photo(str(index), tuple({box.label for box in found}), boxes=tuple(found)))
        picks = random.integers(len(corners), size=random.choice([3, 20, 280]))
        moved = corners[picks] + random.normal(0, 0.03, (len(picks), 4))
        scores = random.integers(1, 50, len(picks)) / 50
        answers.append(as_answer(np.column_stack([moved, scores, kinds[picks]])))
    return photos, answers


@given(seeds)
def test_scores_equal_pycocotools_with_crowds_ties_and_many_boxes(seed):
    photos, answers = random_scenes(seed)
    result = evaluation(photos, answers)
    assert (result.map50, result.map) == pytest.approx(by_pycocotools(photos, answers, SPEC.labels))


def test_scores_equal_pycocotools_on_a_real_detectors_boxes(real_data):
    folder = real_data / "boxes/formats"
    photos, answers = list_photos(folder / "coco").splits["train"], []
    model = SPEC.replace(labels=tuple((folder / "voc.names").read_text().split()))
    for photo in photos:
        path = folder / "detections" / photo.name.rpartition("/")[2].replace(".jpg", ".txt")
        rows = np.array(path.read_text().split() if path.exists() else [], float).reshape(-1, 6)
        rows[:, 4:] += rows[:, 2:4]
        rows[:, 2:] /= geometry(photo.name)[0] * 2
        answers.append(as_answer(rows[:, [2, 3, 4, 5, 1, 0]]))
    result, theirs = (
        evaluation(photos, answers, model),
        by_pycocotools(photos, answers, model.labels),
    )
    assert (result.map50, result.map) == pytest.approx(theirs, abs=1e-4)
    assert 0.3 < result.map < result.map50


def test_the_first_object_counts_and_a_difficult_one_counts_neither_way():
    objects = Box("a", 0, 0, 0.4, 0.4), Box("a", 0.5, 0.5, 0.9, 0.9, ignored=True)
    photos = [Photo("x", ("a",), boxes=objects)]
    first, hard, wrong = (
        [0, 0, 0.4, 0.4, 0.6, 0],
        [0.5, 0.5, 0.9, 0.9, 0.9, 0],
        [0, 0.6, 0.3, 1, 0.8, 0],
    )
    scores = [
        evaluation(photos, [as_answer(r)]).map50 for r in ([first], [first, hard], [first, wrong])
    ]
    assert scores == [1, 1, 0.5]
    mistakes = evaluation(photos, [as_answer([wrong])]).mistakes()
    assert [(each.truth, each.predicted) for each in mistakes] == [(None, 0), (0, None)]


@given(seeds)
def test_boxes_move_with_the_view(seed):
    image = Image.new("RGB", (200, 100))
    ImageDraw.Draw(image).rectangle((40, 30, 99, 69), (255, 0, 0))
    marks, random = np.array([[0.2, 0.3, 0.5, 0.7, 2, 0]]), np.random.default_rng(seed)
    pixels, (moved,) = TASK.view(image, marks, (96, 128), Augmentation(), random)
    red = Image.fromarray(pixels[..., 0].astype(int) - pixels[..., 1] > 60).getbbox()
    np.testing.assert_allclose(moved[:4] * (128, 96, 128, 96), red, atol=1.1)


def test_the_saved_models_decoding_is_that_of_predict():
    raw = np.random.default_rng(0).normal(-1, 2, (4, 84, 7)).astype(np.float32)
    ours = [boxes.decode(x[:, :4], x[:, 4:], SPEC.size, SPEC.floor) for x in raw]
    np.testing.assert_allclose(graph_boxes.decode(raw, SPEC), ours, atol=1e-5)
    # Leaving faint boxes undecoded changes none of the others.
    quick = boxes.decode(raw[0, :, :4], raw[0, :, 4:], SPEC.size, SPEC.sure_from[0])
    np.testing.assert_array_equal(boxes.present(quick), boxes.confident(ours[0], SPEC))


def test_an_ensemble_averages_boxes_and_halves_a_lone_one():
    first = as_answer([[0, 0, 0.4, 0.4, 0.8, 0], [0.6, 0.6, 1, 1, 0.6, 1]])
    merged = boxes.merge(np.array([first, as_answer([[0, 0, 0.5, 0.4, 0.8, 0]])]))
    wanted = [[0, 0, 0.45, 0.4, 0.8, 0], [0.6, 0.6, 1, 1, 0.3, 1]]
    np.testing.assert_allclose(boxes.present(merged), wanted, atol=1e-6)


def test_following_the_loss_finds_every_object_and_spares_the_ignored():
    import tensorflow as tf

    objects = [[0.1, 0.1, 0.7, 0.9, 1, 0], [0.81, 0.8, 0.9, 0.88, 2, 0]]
    marks = TASK.stack([np.array(objects), np.zeros((0, 6)), np.array([[0, 0, 1, 1, 0, 2]])])
    raw = tf.Variable(np.tile(np.float32([0, 0, 0, 0, -2, -2, -2]), (3, 84, 1)))
    loss, metric = BoxLoss(SPEC.size), MeanAveragePrecision(SPEC.size, 3)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            value = loss(marks, tf.convert_to_tensor(raw))
        raw.assign_sub(0.03 * tf.sign(tape.gradient(value, raw)))

    for _ in range(300):
        step()
    metric.update_state(marks, raw.numpy())
    assert float(metric.result()) == 1
    assert raw[1, :, 4:].numpy().max() < -5
    assert (raw[2, :, 4:].numpy() == -2).all()


def test_a_student_takes_batches_with_any_number_of_boxes():
    import keras

    from keras_googlenet.compression.recovery.imitation import imitate

    student = keras.Sequential(
        [keras.Input([1]), keras.layers.Dense(84 * 7), keras.layers.Reshape((84, 7))]
    )
    marks = (TASK.stack([np.tile([0, 0, 1, 1, 0, 0], (n, 1))]) for n in (2, 2, 5))
    imitate(student, ((np.ones((1, 1)), y) for y in marks), 3, "sgd", BoxLoss(SPEC.size), [])
    assert student.optimizer.iterations == 3


def test_a_box_outside_the_photo_is_no_answer():
    raw = np.full((len(boxes.anchors(SPEC.size)), 7), -20, np.float32)
    raw[0], raw[9] = (0, -9, 0, 0, 3, -20, -20), (0, 0, 0, 0, 2, -20, -20)
    ours = boxes.decode(raw[:, :4], raw[:, 4:], SPEC.size, SPEC.floor)
    for answer in (ours, graph_boxes.decode(raw[None], SPEC).numpy()[0]):
        np.testing.assert_allclose(boxes.present(answer)[:, :4] * 64, [[0, 0, 28, 28]], atol=1e-4)
        assert TASK.gap(answer[None], ours[None]) < 1e-5
