import re

import numpy as np
import pytest

import keras_googlenet as kg
from keras_googlenet.compression import budget, candidates, search
from keras_googlenet.compression.candidates import Candidate
from keras_googlenet.compression.cutting import Cutter
from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.quantization import quantizer
from keras_googlenet.compression.recovery.distillation import Teacher
from keras_googlenet.compression.samples import Samples
from keras_googlenet.compression.source import open_source
from keras_googlenet.graph.building import build
from keras_googlenet.graph.reading import read
from keras_googlenet.inference.flatbuffer import read_contents
from tests.support import compare, ended, noise, tiny_network

TRUTHS = np.zeros(400, int)


def answers(wrong):
    return np.where(np.arange(400)[:, None] < wrong, [0.3, 0.7], [0.7, 0.3])


def measured(latency_ms, own, trained, truths=TRUTHS, macs=100):
    change = compare(trained, own, truths)
    return Candidate(None, b"", (), macs, latency_ms, own, change, trained, change)


def candidate(latency_ms, wrong, macs=100):
    return measured(latency_ms, answers(wrong), answers(0), macs=macs)


def choose(candidates, truths, options):
    return search.choose(candidates, lambda own, other: compare(other, own, truths), options)


def test_the_fastest_within_noise_of_the_best_is_chosen():
    best, as_good, worse, over = (
        candidate(9, 0),
        candidate(5, 2),
        candidate(3, 20),
        candidate(1, 0, macs=999),
    )
    assert choose([best, as_good, worse, over], TRUTHS, kg.ExportOptions(max_macs=500)) is as_good
    assert choose([best, as_good, worse], TRUTHS, kg.ExportOptions(max_latency_ms=4)) is worse
    with pytest.raises(kg.CheckError, match="raise the budget"):
        choose([best], TRUTHS, kg.ExportOptions(max_latency_ms=4))


def test_wins_that_cancel_losses_do_not_hide_a_changed_model():
    trained, lucky = answers(40), np.roll(answers(41), 20, axis=0)
    best, strayed = (measured(ms, p, trained) for ms, p in ((9, trained), (5, lucky)))
    assert strayed.comparison.is_as_good(0)
    assert choose([best, strayed], TRUTHS, kg.ExportOptions(max_macs=500)) is best


@pytest.mark.parametrize(
    ("truths", "faster_wins"),
    [([-1] * 400, False), ([0] * 400, False), ([0] * 399 + [1], False), ([0] * 398 + [1, 2], True)],
    ids=["no labels", "one class", "two classes", "every class"],
)
def test_speed_is_bought_with_drift_only_where_validation_shows_every_class(truths, faster_wins):
    trained = np.tile([0.6, 0.2, 0.2], (400, 1))
    drifted = np.tile([0.65, 0.3, 0.05], (400, 1))
    exact, fast = (measured(ms, p, trained, truths) for ms, p in ((9, trained), (5, drifted)))
    assert fast.comparison.changed == 0
    assert (choose([exact, fast], truths, kg.ExportOptions()) is fast) == faster_wins
    assert choose([exact, fast], truths, kg.ExportOptions(max_macs=500)) is fast
    assert choose([fast], truths, kg.ExportOptions()) is fast


def test_a_closer_form_does_not_replace_one_that_passes_the_checks():
    trained = np.tile([0.51, 0.49], (400, 1))
    passing, flipped, blurred = (
        measured(1, p, trained)
        for p in (answers(0), trained[:, ::-1], np.tile([0.9, 0.1], (400, 1)))
    )
    assert flipped.comparison.divergence < passing.comparison.divergence
    assert quantizer.closest(kg.ExportOptions(), blurred, flipped, passing) is passing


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


def teacher(model, data, **options):
    options = kg.ExportOptions(**options)
    source = open_source(model, data, None, options)
    judge = candidates.Judge(source.trained, Samples(data.for_model(source.spec)), "int8")
    return Teacher(source.graph, judge, options)


def test_lessons_obey_no_mirror_and_are_not_shared_between_scales(plain, data, monkeypatch):
    seen, apply = set(), kg.Augmentation.apply
    monkeypatch.setattr(
        kg.Augmentation, "apply", lambda self, *rest: seen.add(self.flip) or apply(self, *rest)
    )
    unmirrored = teacher(plain, data, mirror=False, framing="centre")
    unmirrored.uses_labels = False
    # At this scale the sides round to what they were, but the crops are others.
    for scale in (1.0, 0.9):
        pixels, targets = next(unmirrored.lessons((64, 64), scale))
        np.testing.assert_allclose(targets, plain(pixels), atol=0.05)
    assert seen == {False} and len(unmirrored._targets) == 2
    assert len(unmirrored.judge.samples.photos((64, 64))) == len(data.splits["train"])


def test_the_default_search_climbs_until_nothing_is_lost(plain, data, monkeypatch):
    """The tiny network stands in for one that is large enough to be worth cutting."""
    monkeypatch.setattr(search, "PAPER_MACS", 1)
    monkeypatch.setattr(search, "MIN_VALIDATION", 20)
    cut, shares = Cutter.cut, []

    def ruined_when_small(self, size, macs):
        graph, steps = cut(self, size, macs)
        shares.append(round(macs / self.trained.macs, 2))
        last = graph.output
        swapped = graph.update(last.with_weights(last.kernel[:, ::-1], last.bias[::-1]))
        return (swapped if shares[-1] < 0.6 else graph), steps

    monkeypatch.setattr(Cutter, "cut", ruined_when_small)
    result = kg.compress(plain, data, calibrate=False)
    assert shares == [0.36, 0.7]
    assert result.candidates == (result.chosen,) and not result.chosen.comparison.lost
    assert 0.5 < result.chosen.macs / kg.count_cost(plain).macs <= 0.7


def test_distillation_brings_a_damaged_student_back(plain, data):
    graph = folding.simplify(read(plain))
    layer = graph["inception_3a_3x3"]
    damaged = graph.update(layer.with_weights(0.3 * layer.kernel, layer.bias))
    photos = data.pixels(data.typical(32), (64, 64))
    distilled = teacher(plain, data, distill_steps=30).distill(damaged, rate=0.01)
    before, after = (
        np.abs(build(ended(g))(photos) - plain(photos)).mean() for g in (damaged, distilled)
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

    def spoiled(graph, *rest):
        """Stands in for a conversion that ruins the model until it has been trained for int8."""
        if "qat" not in order:
            last = graph["main"]
            graph = graph.update(last.with_weights(last.kernel[:, ::-1], last.bias[::-1]))
        return convert(graph, *rest)

    def clip(graph, photos, percentile=100):
        order.append(percentile)
        return graph

    monkeypatch.setattr(candidates, "convert", spoiled)
    monkeypatch.setattr(quantizer, "equalize", clip)
    monkeypatch.setattr(
        quantizer, "round_to_int8", lambda graph, *_: order.append("rounding") or graph
    )
    monkeypatch.setattr(
        quantizer.tfmot_jobs, "train_for_int8", lambda graph, *_: order.append("qat") or graph
    )
    result = kg.compress(plain, data, distill_steps=1, calibrate=False)
    assert order == [100, 90, "rounding", "qat"]
    assert result.chosen.quantization.is_within(0.01)
