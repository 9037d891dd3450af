import numpy as np
import pytest
import scipy.special

from keras_googlenet.compression.edits import folding
from keras_googlenet.conversion.checks import check_file
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.graph.reading import read
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.lite import open_interpreter
from tests.support import compare, ended, noise, randomize, tiny_network


def one_hot(wrong, count):
    return np.eye(2)[(np.arange(count) < wrong).astype(int)]


@pytest.mark.parametrize(
    ("lost", "count", "passes"),
    [(2, 30, True), (5, 30, False), (12, 1000, True), (25, 1000, False)],
)
@pytest.mark.parametrize("truth", [0, -1], ids=["labelled", "unlabelled"])
def test_noise_is_forgiven_but_a_real_drop_is_not(lost, count, passes, truth):
    comparison = compare(one_hot(0, count), one_hot(lost, count), np.full(count, truth))
    assert comparison.drop == pytest.approx(lost / count)
    assert comparison.is_within(0.01) == passes
    assert f"{count - lost} of {count}" in comparison.describe()


def test_a_stock_conversion_with_lrn_fails_the_checks():
    graph = folding.simplify(read(randomize(tiny_network(normalization="lrn"))))
    content = convert(ended(graph), "int8", noise(2) // 4 + 50)
    assert read_contents(content).cost.macs == graph.macs
    failed = {
        check.name: check.detail
        for check in check_file(content, "int8", 1e6, True, True)
        if not check.passed
    }
    assert failed == {
        "Operators that phones accelerate": "not accelerated: LOCAL_RESPONSE_NORMALIZATION",
        "One XNNPACK partition": "3 found",
        "MACs within the budget": f"{graph.macs:,} of 1,000,000",
    }
    # The photos were dim, yet the input is still raw bytes.
    assert open_interpreter(content).get_input_details()[0]["quantization"] == (1, 0)


def test_a_float_file_is_not_taken_for_int8():
    content = convert(ended(folding.simplify(read(tiny_network()))), "float32")
    assert [
        check.name for check in check_file(content, "int8", 1e9, True, True) if not check.passed
    ] == ["Integer layers on raw pixels"]


@pytest.mark.parametrize(("classes", "least"), [(2, 0.85), (100, 0.3)])
def test_half_the_divergence_is_about_the_most_that_small_random_changes_cost(classes, least):
    random = np.random.default_rng(0)
    logits = 4 * random.normal(size=(40_000, classes))
    before, after = (
        scipy.special.softmax(x, 1) for x in (logits, logits + random.normal(0, 0.3, logits.shape))
    )
    change = compare(before, after, np.full(len(logits), -1))
    assert least * change.worst_drop < change.regret < 1.2 * change.worst_drop
