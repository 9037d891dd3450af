import gzip
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_googlenet as kg
from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.quantization import sparse_clusters, tfmot_jobs
from keras_googlenet.compression.quantization.weight_levels import round_kernel, round_to_int8
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.graph.building import build
from keras_googlenet.graph.reading import read
from tests.support import SINGLE, ended

LAYER = "conv2"


@pytest.fixture(scope="module")
def graph(plain):
    return folding.simplify(read(plain))


@pytest.fixture(scope="module")
def pixels(data):
    return data.pixels(data.typical(64), (64, 64))


@st.composite
def problems(draw):
    """A kernel, with a dead output, and the Gram matrix of correlated inputs of unlike sizes."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    inputs, outputs = draw(st.integers(24, 60)), draw(st.integers(8, 20))
    patches = random.normal(size=(500, 6)) @ random.normal(size=(6, inputs))
    patches = (patches + 0.3 * random.normal(size=patches.shape)) * random.uniform(0.5, 2, inputs)
    kernel = random.normal(size=(inputs, outputs)) * 10.0 ** draw(st.integers(-4, 2))
    kernel[:, 0] = 0
    return kernel.astype(np.float32), patches.T @ patches


def cost(kernel, other, gram):
    return np.trace((kernel - other).T @ gram @ (kernel - other))


def stored_kernel(content):
    model = schema.ModelT.InitFromPackedBuf(content)
    tensor = next(t for t in model.subgraphs[0].tensors if list(t.shape) == [48, 3, 3, 16])
    return model.buffers[tensor.buffer].data.view(np.int8).reshape(48, -1)


def logit_error(graph, other, pixels):
    return np.square(build(graph)(pixels) - build(other)(pixels)).mean()


@settings(max_examples=30)
@given(problems(), st.floats(0.3, 0.8))
def test_the_weights_that_stay_make_up_for_those_zeroed(problem, share):
    kernel, gram = problem
    sparse = sparse_clusters.sparsify(kernel, gram, share)
    assert (sparse == 0).mean() == pytest.approx(share, abs=0.01)
    assert cost(kernel, sparse, gram) < 0.7 * cost(kernel, kernel * (sparse != 0), gram)


@settings(max_examples=30)
@given(problems(), st.integers(3, 128), st.booleans(), st.booleans())
def test_clusters_are_so_many_int8_values_and_keep_zeros(problem, count, sparse, measured):
    kernel, gram = problem
    kernel = sparse_clusters.sparsify(kernel, gram, 0.5) if sparse else kernel
    clustered = sparse_clusters.cluster(kernel, gram if measured else None, count, sparse)[:, 1:]
    steps = 127 * clustered / np.maximum(abs(clustered).max(0), 1e-30)
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-3)
    assert len(np.unique(np.rint(steps))) <= count
    assert not sparse or not clustered[kernel[:, 1:] == 0].any()


@settings(max_examples=30)
@given(problems())
def test_rounding_errors_are_made_to_cancel(problem):
    kernel, gram = problem
    levels = np.linspace(-1, 1, 31, dtype=np.float32)
    careful, plain = (round_kernel(kernel, g, levels) for g in (gram, None))
    assert cost(kernel, careful, gram) < 0.7 * cost(kernel, plain, gram)


def test_the_converter_keeps_weights_that_were_rounded_for_it(graph, pixels):
    rounded = round_to_int8(graph, pixels)
    kernel = rounded[LAYER].kernel.reshape(-1, 48).T
    stored = stored_kernel(convert(ended(rounded), "int8", pixels[:4]))
    np.testing.assert_allclose(stored, 127 * kernel / abs(kernel).max(1, keepdims=True), atol=1e-2)


def test_later_layers_make_up_for_a_constrained_one(graph, pixels):
    node = graph[LAYER]
    small = abs(node.kernel) < np.quantile(abs(node.kernel), 0.7)
    naive = graph.update(node.with_weights(node.kernel * ~small, node.bias))
    solved = sparse_clusters.constrain(
        graph, SINGLE, pixels[:48], kg.ExportOptions(sparsity=0.7, clusters=8)
    )
    assert logit_error(graph, solved, pixels[48:]) < logit_error(graph, naive, pixels[48:]) / 4


@pytest.mark.parametrize("limits", [pytest.param((0.5, None), marks=pytest.mark.slow), (0.5, 6)])
def test_retraining_keeps_zeros_and_clusters_and_mends_the_answers(limits, graph, pixels):
    options = kg.ExportOptions(sparsity=limits[0], clusters=limits[1], distill_steps=30)
    solved, last = sparse_clusters.constrain(graph, SINGLE, pixels, options), graph.output
    damaged = solved.update(last.with_weights(0.5 * last.kernel, last.bias))
    trained = tfmot_jobs.train_constrained(
        damaged, tfmot_jobs.Lessons("classification", pixels, build(graph)(pixels).numpy()), options
    )
    assert logit_error(graph, trained, pixels) < logit_error(graph, damaged, pixels)
    kernel = stored_kernel(convert(ended(trained), "int8", pixels[:4]))
    assert (kernel == 0).mean() >= 0.49
    assert max(len(set(row)) for row in kernel) <= (limits[1] or 255)
    np.testing.assert_allclose(
        trained[LAYER].kernel, solved[LAYER].kernel, atol=0.02 * abs(solved[LAYER].kernel).max()
    )


@pytest.mark.slow
def test_sparsity_and_clusters_survive_qat_and_quantization(plain, data, bundle):
    result = kg.compress(
        plain, data, qat=True, sparsity=0.5, clusters=8, distill_steps=20, calibrate=False
    )
    assert result.candidates == (result.chosen,)
    assert result.chosen.comparison.lost <= 1
    assert result.chosen.quantization.divergence < 0.005
    assert not {"tf_keras", "tensorflow_model_optimization"} & set(sys.modules)
    kernel = stored_kernel(result.chosen.content)
    assert (kernel == 0).mean() >= 0.49
    assert max(len(set(row)) for row in kernel) <= 8
    assert len(gzip.compress(result.chosen.content)) < 0.85 * len(
        gzip.compress((bundle / "model.tflite").read_bytes())
    )
