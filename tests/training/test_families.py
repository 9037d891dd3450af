import dataclasses

import numpy as np
import pytest
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.images.augmentation import COLOUR_AXES
from keras_googlenet.training.compiling import learning_rate
from keras_googlenet.training.recipes import choose_recipe


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("vgg-a", kg.Recipe(epochs=4, batch_size=16)),
        ("constrained-b-prime", dataclasses.replace(kg.RECIPES["vgg"], epochs=6, batch_size=8)),
        pytest.param("googlenet-torchvision", kg.Recipe(epochs=12), marks=pytest.mark.slow),
        pytest.param("googlenet-naive", kg.Recipe(epochs=12), marks=pytest.mark.slow),
    ],
)
def test_each_family_learns_and_exports_to_int8(name, recipe, data, tmp_path):
    report = kg.run(data, tmp_path, model=name, weights=None, recipe=recipe, width=1 / 16)
    assert report.accuracy.exported.top1 > 0.7
    assert report.accuracy.quantization.changed <= 1 and not report.warnings
    with pytest.raises(kg.UsageError, match=f"model {name}, not vgg-b"):
        kg.train(data, tmp_path, model="vgg-b", weights=None, recipe=recipe, width=1 / 16)


@pytest.mark.parametrize("budget", [{}, {"max_latency_ms": 500}])
def test_a_network_over_the_budget_is_told_so_before_training(budget, data, tmp_path):
    with pytest.raises(kg.UsageError, match=r"over the budget.*--max-macs \d\.\de\+09 raises"):
        kg.run(data, tmp_path, model="vgg-e", weights=None, image_size=448, width=0.2, **budget)
    assert not (tmp_path / "training").exists()


def test_export_does_not_cut_down_a_named_network_unasked(data, tmp_path):
    with pytest.raises(kg.UsageError, match="over the budget"):
        kg.export("googlenet-projections-only", tmp_path, data)


def test_he_and_suns_networks_compile_with_their_own_recipes(tmp_path, caplog):
    model = kg.Constrained("a", None, (96, 96, 3), 3, width=1 / 16)
    model.save(tmp_path / "a.keras")
    kg.compile_model(model, "paper", epochs=75, steps_per_epoch=1)
    assert model.optimizer._learning_rate.boundaries == [9, 69]
    tuned = kg.Constrained("a", tmp_path / "a.keras", (64, 64, 3), 3, width=1 / 16)
    assert "another input size" in caplog.text
    kg.compile_model(tuned)
    assert [tuned.get_layer(name).trainable for name in ("conv2_1", "conv3_1")] == [False, True]


def test_the_paper_recipe_is_the_familys_own():
    vgg, he = (
        choose_recipe("paper", False, kg.NETWORKS[n].recipes) for n in ("vgg16", "constrained-j")
    )
    scores = [0.1, 0.2, *[0.2] * 5, 0.3, *[0.1] * 10]
    rates = [vgg.plateau_rate(scores[:done]) for done in (0, 6, 7, 12, 13, 18)]
    assert rates == pytest.approx([1e-2, 1e-2, 1e-3, 1e-3, 1e-4, 1e-5])
    schedule = learning_rate(he, 75, 10)
    assert [float(schedule(step)) for step in (99, 100, 699, 700)] == pytest.approx(
        [1e-2, 1e-3, 1e-3, 1e-4]
    )
    assert (vgg.batch_size, he.batch_size) == (256, 128)


def test_scale_jitter_and_pca_colour():
    augmentation, random = kg.RECIPES["vgg-jittered"].augmentation, np.random.default_rng(0)
    left, top, right, bottom = np.transpose(
        [augmentation.draw_box(900, 600, random) for _ in range(2000)]
    )
    np.testing.assert_allclose(right - left, bottom - top)
    scales = 600 * 224 / (right - left)
    assert np.percentile(scales, (0, 50, 100)) == pytest.approx((256, 384, 512), abs=8)
    grey = Image.new("RGB", (8, 8), (128,) * 3)
    shifts = np.array([augmentation.apply(grey, (2, 2), random)[0, 0] for _ in range(2000)]) - 128.0
    np.testing.assert_allclose(np.cov(shifts.T), 0.01 * COLOUR_AXES @ COLOUR_AXES.T, rtol=0.1)
    assert shifts.std() == pytest.approx(3.2, abs=0.2)
