import re

import numpy as np
import pytest

import keras_googlenet as kg
from keras_googlenet.compression import budget, candidates, search
from keras_googlenet.compression.candidates import Candidate
from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.recovery.distillation import Teacher
from keras_googlenet.conversion.comparison import compare
from keras_googlenet.graph.nodes import build, read
from keras_googlenet.inference.flatbuffer import read_contents
from tests.support import noise, tiny_network

TRUTHS = np.zeros(400, int)


@pytest.fixture(scope="module")
def plain(bundle):
    """The trained network without LRN, whose removal would only slow these tests."""
    return kg.load_model(bundle / "model.keras")


def answers(wrong):
    return np.where(np.arange(400)[:, None] < wrong, [0.3, 0.7], [0.7, 0.3])


def candidate(latency_ms, wrong, macs=100):
    return Candidate(
        None, b"", (), macs, latency_ms, answers(wrong), compare(answers(0), answers(wrong), TRUTHS)
    )


def test_the_fastest_within_noise_of_the_best_is_chosen():
    best, as_good, worse, over = (
        candidate(9, 0),
        candidate(5, 2),
        candidate(3, 20),
        candidate(1, 0, macs=999),
    )
    assert (
        search.choose([best, as_good, worse, over], TRUTHS, kg.ExportOptions(max_macs=500))
        is as_good
    )
    assert (
        search.choose([best, as_good, worse], TRUTHS, kg.ExportOptions(max_latency_ms=4)) is worse
    )
    with pytest.raises(kg.CheckError, match="raise the budget"):
        search.choose([best], TRUTHS, kg.ExportOptions(max_latency_ms=4))


def test_wins_that_cancel_losses_do_not_hide_a_changed_model():
    trained, lucky = answers(40), np.roll(answers(41), 20, axis=0)
    best, strayed = (
        Candidate(None, b"", (), 1, ms, p, compare(trained, p, TRUTHS))
        for ms, p in ((9, trained), (5, lucky))
    )
    assert strayed.comparison.is_as_good(0)
    assert search.choose([best, strayed], TRUTHS, kg.ExportOptions(max_macs=500)) is best


@pytest.mark.parametrize(("labelled", "faster_wins"), [(0, False), (2, False), (400, True)])
def test_speed_is_bought_with_drift_only_where_validation_shows_every_class(labelled, faster_wins):
    truths = np.where(np.arange(400) < labelled, 0, -1)
    trained = np.tile([0.6, 0.2, 0.2], (400, 1))
    drifted = np.tile([0.65, 0.3, 0.05], (400, 1))
    exact, fast = (
        Candidate(None, b"", (), 1, ms, p, compare(trained, p, truths))
        for ms, p in ((9, trained), (5, drifted))
    )
    assert fast.comparison.changed == 0
    assert (search.choose([exact, fast], truths, kg.ExportOptions()) is fast) == faster_wins
    assert search.choose([exact, fast], truths, kg.ExportOptions(max_macs=500)) is fast
    assert search.choose([fast], truths, kg.ExportOptions()) is fast


def test_a_closer_form_does_not_replace_one_that_passes_the_checks():
    trained = np.tile([0.51, 0.49], (400, 1))
    passing, flipped, blurred = (
        Candidate(None, b"", (), 1, 1, p, compare(trained, p, TRUTHS), trained)
        for p in (answers(0), trained[:, ::-1], np.tile([0.9, 0.1], (400, 1)))
    )
    workshop = object.__new__(candidates.Workshop)
    workshop.options, workshop.truths = kg.ExportOptions(), TRUTHS
    assert flipped.comparison.divergence < passing.comparison.divergence
    assert workshop.closest(blurred, flipped, passing) is passing


@pytest.mark.parametrize("limit", [1.0, 3.0, 10.0, 99.0])
def test_a_latency_budget_is_filled_but_not_passed(limit):
    def latency_at(macs):
        return 0.5 + macs / 5e7

    macs = budget.macs_within(limit, 1.5e9, latency_at, guess=limit * 5e7)
    assert latency_at(macs) <= limit
    assert macs == 1.5e9 or latency_at(macs) > 0.8 * limit


def test_an_impossible_budget_names_the_nearest_one_that_works(plain, data):
    with pytest.raises(kg.UsageError, match="nearest budget") as refusal:
        kg.compress(plain, data, max_macs=1000)
    nearest = float(re.search(r"--max-macs (\S+)\.$", str(refusal.value))[1])
    result = kg.compress(plain, data, max_macs=nearest, distill_steps=0)
    assert 0.8 * nearest < read_contents(result.chosen.content).cost.macs <= nearest
    with pytest.raises(kg.UsageError, match=r"nearest budget that works is --max-latency-ms 0\.\d"):
        kg.compress(plain, data, max_latency_ms=1e-4)


def test_a_tight_budget_shrinks_the_input_unless_it_is_fixed():
    graph = folding.simplify(read(tiny_network((224, 224, 3))))
    macs = graph.macs / 8
    assert budget.size_for(graph, kg.ExportOptions(max_macs=macs), macs, 0.5) == (112, 112)
    assert budget.size_for(graph, kg.ExportOptions(max_macs=macs, image_size=224), macs, 0.5) == (
        224,
        224,
    )
    assert budget.size_for(graph, kg.ExportOptions(), macs, 0.5) == (224, 224)


def test_distillation_brings_a_damaged_student_back(plain, data):
    graph = folding.simplify(read(plain))
    layer = graph["inception_3a_3x3"]
    damaged = graph.update(layer.with_weights(0.3 * layer.kernel, layer.bias))
    photos = data.calibration_photos(32, (64, 64))
    distilled = Teacher(graph, data.labels, data, kg.ExportOptions()).distill(
        damaged, 30, rate=0.01
    )
    before, after = (
        np.abs(build(folding.to_probabilities(g))(photos) - plain(photos)).mean()
        for g in (damaged, distilled)
    )
    assert after < before / 2


@pytest.mark.parametrize("quantization", ["float32", "float16", "dynamic"])
def test_float_modes_need_no_data(quantization, plain):
    content = kg.compress(plain, quantization=quantization).chosen.content
    tolerance = {"float32": 1e-5, "float16": 0.01, "dynamic": 0.1}[quantization]
    np.testing.assert_allclose(
        kg.Classifier(content, list("abc")).run(noise(3)), plain(noise(3)), atol=tolerance
    )


def test_int8_and_compression_need_data(plain):
    with pytest.raises(kg.UsageError, match=r"int8 needs photos.*float16"):
        kg.compress(plain)
    with pytest.raises(kg.UsageError, match="compressing it needs photos"):
        kg.compress(plain, quantization="float16", max_macs=1e6)


def test_a_bad_int8_result_gets_new_ranges_better_rounding_and_then_qat(plain, data, monkeypatch):
    convert, order = candidates.convert, []

    def spoiled(model, *rest):
        """Stands in for a conversion that ruins the model until it has been trained for int8."""
        if "qat" not in order:
            kernel, bias = model.get_layer("main").get_weights()
            model.get_layer("main").set_weights([kernel[:, ::-1], bias[::-1]])
        return convert(model, *rest)

    def clip(graph, photos, percentile=100):
        order.append(percentile)
        return graph

    monkeypatch.setattr(candidates, "convert", spoiled)
    monkeypatch.setattr(candidates, "equalize", clip)
    monkeypatch.setattr(
        candidates, "round_to_int8", lambda graph, *_: order.append("rounding") or graph
    )
    monkeypatch.setattr(
        candidates.tfmot_jobs, "train_for_int8", lambda graph, *_: order.append("qat") or graph
    )
    result = kg.compress(plain, data, distill_steps=1)
    assert order == [100, 90, "rounding", "qat"]
    assert result.quantization.is_within(0.01)
