import dataclasses
import itertools
import re

import keras
import numpy as np
import pytest
import scipy.special

import keras_googlenet as kg
from keras_googlenet.compression import budget, candidates, search
from keras_googlenet.compression.candidates import Candidate
from keras_googlenet.compression.compressing import _origin
from keras_googlenet.compression.cutting import Cutter, unpadded
from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.quantization import quantizer
from keras_googlenet.compression.recovery.distillation import Teacher
from keras_googlenet.compression.samples import Samples
from keras_googlenet.compression.source import open_source
from keras_googlenet.conversion.scaling import fold_scaling
from keras_googlenet.graph.building import build
from keras_googlenet.graph.reading import read
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.tasks.task import Recovery, Task
from tests.support import SINGLE, compare, ended, noise, tiny_network

TRUTHS = np.zeros(400, int)


def answers(wrong):
    return np.where(np.arange(400)[:, None] < wrong, [0.3, 0.7], [0.7, 0.3])


def measured(latency_ms, own, trained, truths=TRUTHS, macs=100, cut=0.0):
    change = compare(trained, own, truths)
    return Candidate(None, b"", (), macs, latency_ms, own, change, trained, change, cut)


def guesses(count, seed, skill):
    """Returns a calibrated model's answers to photos of two classes, and the truths."""
    truths = np.arange(count) % 2
    evidence = skill * (2 * truths - 1) + np.random.default_rng(seed).normal(size=count)
    return scipy.special.expit(2 * skill * evidence[:, None] * [-1, 1]), truths


@pytest.mark.parametrize(("skill", "least", "most"), [(1.6, 0.9, 1), (1.35, 0, 0.1)])
def test_the_rule_vouches_for_an_equal_model_and_seldom_for_a_worse(skill, least, most):
    """The trained model is right on 94.5%, and the worse one on 91.1%."""
    risks = []
    for seed in range(40):
        (trained, truths), (own, _) = guesses(300, seed, 1.6), guesses(300, seed, skill)
        risks.append(measured(1, own, trained, truths, cut=0.85).risk)
    assert least <= np.mean(np.array(risks) <= 0.01) <= most


def test_being_less_sure_is_no_gain():
    honest, truths = guesses(400, 0, 1.0)
    brash = scipy.special.softmax(3 * np.log(honest), 1)
    assert compare(brash, honest, truths).expected_drop == pytest.approx(0, abs=1e-3)


def test_a_burst_of_one_photo_is_no_more_evidence_than_the_photo():
    (trained, truths), (own, _) = guesses(50, 0, 1.0), guesses(50, 1, 1.0)
    groups = np.tile(np.arange(50), 8)
    burst = SINGLE.compare(trained[groups], own[groups], np.eye(2)[truths][groups], groups)
    assert burst.expected_error == pytest.approx(compare(trained, own, truths).expected_error, 0.1)


def test_fewer_photos_vouch_for_less_by_degrees():
    def risk(count, cut):
        perfect = np.eye(2)[np.arange(count) % 2]
        return measured(1, perfect, perfect, np.arange(count) % 2, cut=cut).risk

    assert risk(99, 0.87) == pytest.approx(risk(100, 0.87), rel=0.02)
    assert risk(20, 0.87) > risk(20, 0.68) > 0.01 > risk(20, 0.3)


def test_eight_photos_lost_and_none_gained_do_not_pass():
    assert not compare(answers(0)[:374], answers(8)[:374], TRUTHS[:374]).is_within(0.01)


@pytest.mark.parametrize(
    ("truths", "vouched"),
    [([-1] * 400, False), ([0] * 400, False), ([0] * 399 + [1], False), ([0] * 398 + [1, 2], True)],
    ids=["no labels", "one class", "two classes", "every class"],
)
def test_drift_is_vouched_for_only_where_validation_shows_every_class(truths, vouched):
    trained, drifted = (np.tile(row, (400, 1)) for row in ([0.6, 0.2, 0.2], [0.8, 0.15, 0.05]))
    assert (measured(5, drifted, trained, truths).risk <= 0.01) == vouched
    assert measured(9, trained, trained, truths).risk <= 0.01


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


def test_the_input_shrinks_with_the_macs_unless_it_is_fixed():
    graph = folding.simplify(read(tiny_network((224, 224, 3))))
    shares = np.geomspace(1e-3, 1, 40)
    sides = [budget.size_for(graph, kg.ExportOptions(), s * graph.macs)[0] for s in shares]
    assert sides == sorted(sides) and (sides[0], sides[-1]) == (64, 224)
    assert budget.size_for(graph, kg.ExportOptions(image_size=224), 1) == (224, 224)


def teacher(model, data, kept=None, **options):
    options = kg.ExportOptions(**options)
    source = open_source(model, data, None, options)
    judge = candidates.Judge(source.trained, Samples(data.for_model(source.spec), kept), "int8")
    return Teacher(source.graph, judge, options)


@pytest.mark.parametrize("uses_labels", [True, False])
def test_lessons_obey_no_mirror_and_say_what_each_view_shows(uses_labels, plain, data, monkeypatch):
    seen, apply = set(), kg.Augmentation.apply
    monkeypatch.setattr(
        kg.Augmentation, "apply", lambda self, *rest: seen.add(self.flip) or apply(self, *rest)
    )
    unmirrored = teacher(plain, data, mirror=False)
    unmirrored.uses_labels = uses_labels
    pixels, targets = next(unmirrored.lessons((64, 64)))
    assert (targets.argmax(1) == np.argmax(plain(pixels), 1)).all() and seen == {False}
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-3)
    assert len(unmirrored.judge.samples.photos((64, 64))) == len(data.splits["train"])


@pytest.fixture
def ruined_when_small(plain, monkeypatch):
    """Has the tiny network stand in for a large one. Returns the shares of it that get tried."""
    full, cut, shares = kg.count_cost(plain).macs, Cutter.cut, []

    def ruined(self, size, macs):
        graph, steps = cut(self, size, macs)
        shares.append(round(macs / full, 2))
        last = graph.output
        swapped = graph.update(last.with_weights(last.kernel[:, ::-1], last.bias[::-1]))
        return (swapped if shares[-1] < 0.6 else graph), steps

    monkeypatch.setattr(search, "SMALL_NETWORK", 0)
    monkeypatch.setattr(Task, "recovery", Recovery((0.4 * full, 0.7 * full, 0.85 * full)))
    monkeypatch.setattr(Cutter, "cut", ruined)
    return shares


def test_the_search_climbs_until_it_can_vouch_and_says_why(
    plain, data, ruined_when_small, tmp_path
):
    report = kg.export(plain, tmp_path, data, distill_steps=0, max_accuracy_drop=3)
    assert ruined_when_small == [0.4, 0.7]
    assert [each.chosen for each in report.candidates] == [False, True]
    assert f"{report.candidates[0].macs:,} MACs" in report.headlines()["Not smaller"]


@pytest.mark.parametrize(
    ("points", "last", "options", "kept"),
    [
        ([0.5], True, {}, None),
        ([5, 6], True, {}, None),
        ([5, 4], False, {}, 1),
        ([5, 4, 3.9, 4.2], True, {}, 2),
        ([180, 110, 107, 109], True, {}, 2),
        ([5, 2, 0.5], False, {}, 2),
        ([5, 2, 2.5], False, {}, 1),
        ([9, 3, 1.5, 1.1], False, {}, 3),
        ([5, 2], True, {"distill_steps": 100}, 1),
    ],
)
def test_training_goes_on_while_its_gain_could_close_the_gap(
    points, last, options, kept, plain, data, monkeypatch
):
    """`points` are the risks before training and after each round, against a limit of 1.

    Those over 100 stand for models that have lost a class.
    """
    taught, risks = teacher(plain, data, **options), iter(points)
    standings = (candidates.Standing(min(1, each / 100), each) for each in risks)
    monkeypatch.setattr(search, "standing", lambda *_: next(standings))
    monkeypatch.setattr(Teacher, "steps", lambda *_: 100)
    monkeypatch.setattr(Teacher, "distill", lambda _, graph, *__: graph)
    monkeypatch.setattr(
        quantizer.Quantizer,
        "package",
        lambda _, graph, steps: Candidate(graph, b"", steps, 0, 0, comparison=True),
    )
    searcher = search.Search(taught.graph, taught.judge, taught.options, 0)
    best = searcher._train(taught.graph, (), 1, last)
    assert (best and best.steps) == (kept and (f"trained for {100 * kept} steps",))
    assert next(risks, None) is None


def test_a_budget_does_not_excuse_a_drop_that_was_asked_for(plain, data, tmp_path):
    """Nothing is lost, but 24 photos cannot show that to within a tenth of a point."""
    with pytest.raises(kg.CheckError, match=r"new photos may lose.*--max-accuracy-drop"):
        kg.export(
            plain,
            tmp_path,
            data,
            max_macs=0.7 * kg.count_cost(plain).macs,
            max_accuracy_drop=0.1,
            distill_steps=0,
        )


def test_scaling_moves_into_an_unpadded_convolution():
    image = keras.Input((16, 16, 3))
    scaled = keras.layers.Rescaling([0.02, 0.01, 0.03], [-2.0, -1.0, -4.0])(image)
    padded = keras.layers.ZeroPadding2D(1)(scaled)
    graph = read(keras.Model(image, keras.layers.Conv2D(8, 3)(padded)))
    assert fold_scaling(graph) is graph
    folded = fold_scaling(graph := unpadded(graph))
    assert len(folded.nodes) == 1
    np.testing.assert_allclose(*(build(g)(noise(2, 16)) for g in (folded, graph)), atol=0.06)


def test_distillation_brings_a_damaged_student_back(plain, data):
    graph = folding.simplify(read(plain))
    layer = graph["inception_3a_3x3"]
    damaged = graph.update(layer.with_weights(0.3 * layer.kernel, layer.bias))
    photos = data.pixels(data.typical(32), (64, 64))
    taught = teacher(plain, data)
    taught.uses_labels = False
    taught.recovery = Recovery(rate=0.13)
    distilled = taught.distill(damaged, 30)
    before, after = (
        np.abs(build(ended(g))(photos) - plain(photos)).mean() for g in (damaged, distilled)
    )
    assert after < before / 2


def test_a_student_is_trained_once_for_its_teacher_photos_and_steps(
    plain, data, tmp_path, monkeypatch
):
    graph, fits = folding.simplify(read(plain)), []

    def fit(model, *_, **__):
        fits.append(model)
        model.set_weights([weight + len(fits) for weight in model.get_weights()])

    monkeypatch.setattr(keras.Model, "fit", fit)
    taught = teacher(plain, data, tmp_path)
    first, again, longer = (taught.distill(graph, steps).output.bias for steps in (2, 2, 3))
    assert len(fits) == 2 and (first == again).all() and (longer > first).all()

    other = graph.update(graph.output.scaled(np.full(3, 2)))
    fewer = dataclasses.replace(data.inspection, splits=data.splits | {"validation": []})
    changed = dataclasses.replace(data, inspection=fewer)
    unmirrored = data.for_model(data.spec.replace(mirror=False))
    cases = [(graph, data, 0), (other, data, 0), (graph, changed, 0), (graph, unmirrored, 0)]
    assert len({_origin(*case) for case in [*cases, (graph, data, 1), cases[0]]}) == 5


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


def test_a_slow_spell_of_the_machine_is_outwaited():
    timings = iter([3.6, 3.5, 3.7, 2.9, 2.0])
    assert budget.outwait(timings.__next__, lambda ms: ms / 3) == 2.9


def test_a_model_that_no_slow_spell_explains_is_timed_once():
    assert budget.outwait(iter([30.0]).__next__, lambda ms: ms / 3) == 30


def test_a_slow_spell_does_not_refuse_a_budget_that_can_be_met(monkeypatch):
    timings = iter([[3.6], [2.9]])
    monkeypatch.setattr(budget, "measure_latencies", lambda content: next(timings))
    assert (
        budget.graph_latency(folding.simplify(read(tiny_network())), "float32", limit_ms=3) == 2.9
    )


def test_a_model_that_stays_too_slow_keeps_its_best_time(monkeypatch):
    monkeypatch.setattr(budget, "SLOW_SPELL", 0.2)
    timings = itertools.chain([3.6, 3.4], itertools.repeat(3.5))
    assert budget.outwait(timings.__next__, lambda ms: ms / 3) == 3.4
