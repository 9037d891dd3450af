import pickle

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import keras_googlenet as kg
from keras_googlenet.models import constrained, pretrained, torch_weights
from keras_googlenet.models.storage import save_model
from tests.support import noise, randomize, spec

SMALL = {"input_shape": (64, 64, 3), "classes": 3, "width": 1 / 16}


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    """Drawing 138 million random weights only to count them would take most of the time."""
    for kind in ("GlorotUniform", "HeNormal"):
        monkeypatch.setattr(f"keras.initializers.{kind}.__call__", zeros_if_large(kind))


def zeros_if_large(kind):
    import keras

    draw = getattr(keras.initializers, kind).__call__
    return lambda self, shape, dtype=None, **options: (
        np.zeros(shape, "float32") if np.prod(shape) > 1e5 else draw(self, shape, dtype, **options)
    )


def build(name):
    return kg.NETWORKS[name].build(weights=None)


def total(model, prefix, figure):
    rows = kg.count_cost(model).layers
    return sum(getattr(row, figure) for row in rows if row.name.startswith(prefix))


@pytest.mark.parametrize(
    ("name", "macs", "channels"),
    [
        ("googlenet-naive", 12_085_441_536, 4944),
        ("googlenet-reductions-only", 1_638_585_088, 4944),
        ("googlenet-projections-only", 3_947_847_680, 1024),
        ("googlenet", 1_103_972_352, 1024),
    ],
)
def test_the_nine_modules(name, macs, channels):
    model = build(name)
    assert total(model, "inception", "macs") == macs
    assert model.get_layer("inception_5b").output.shape[-1] == channels


@pytest.mark.parametrize(
    ("name", "weights", "parameters", "macs"),
    [
        ("googlenet-torchvision", 6_609_344, 6_624_904, 1_498_376_192),
        ("vgg-a", 132_851_392, 132_863_336, 7_609_090_048),
        ("vgg-a-lrn", 132_851_392, 132_863_336, 7_609_090_048),
        ("vgg-b", 133_035_712, 133_047_848, 11_308_466_176),
        ("vgg-c", 133_625_536, 133_638_952, 11_770_888_192),
        ("vgg16", 138_344_128, 138_357_544, 15_470_264_320),
        ("vgg19", 143_652_544, 143_667_240, 19_632_062_464),
    ],
)
def test_totals(name, weights, parameters, macs):
    model = build(name)
    cost, trainable = kg.count_cost(model), sum(np.prod(w.shape) for w in model.trainable_weights)
    assert (cost.weights, trainable, cost.macs) == (weights, parameters, macs)


A_MACS = 854_954_688
HE_AND_SUN = {
    "a": (5, 1_688_768, A_MACS),
    "b": (8, 1_656_000, 821_400_256),
    "c": (6, 1_705_152, 876_188_352),
    "d": (9, 1_672_384, 842_633_920),
    "e": (11, 1_680_576, 846_271_168),
    "f": (8, 1_688_768, A_MACS),
    "g": (11, 1_688_768, A_MACS),
    "h": (8, 1_668_288, 828_412_608),
    "i": (11, 1_635_520, 794_858_176),
    "j": (11, 5_874_880, 829_493_952),
    "b-prime": (8, 1_656_000, 821_400_256),
    "d-prime": (9, 1_672_384, 842_633_920),
    # The paper does not say which of these two's layers are padded.
    "e-prime": (11, 1_680_576, pytest.approx(843_944_640, rel=0.01)),
    "j-prime": (11, 5_874_880, pytest.approx(827_167_424, rel=0.01)),
    **{
        f"d+{n}": (9 + n, 1_672_384 + n * 4 * 256**2, pytest.approx(share * A_MACS, rel=5e-4))
        for n, share in ((2, 1.174), (4, 1.362), (6, 1.549), (8, 1.737))
    },
}


@pytest.mark.parametrize("name", constrained.CONFIGURATIONS)
def test_he_and_suns_table(name):
    model = build(f"constrained-{name}")
    convs = [row for row in kg.count_cost(model).layers if row.macs and len(row.shape) == 3]
    figures = len(convs), sum(row.weights for row in convs), sum(row.macs for row in convs)
    assert figures == HE_AND_SUN[name]
    assert total(model, ("fc", "main"), "macs") == 73_302_016
    if name == "j-prime":
        assert [row.shape[0] for row in convs] == [109, 36, 35, 36, 35, 17, 18, 17, 18, 5, 6]


def test_replacement_derives_b_c_f_and_g_from_a():
    two, three = constrained.TABLE_1["a"]
    assert kg.replace_layers(three, size=2).convs == ((2, 256),) * 6
    assert kg.replace_layers(two, size=3).convs == ((3, 128),) * 2
    assert kg.replace_layers(three, depth=6).convs == ((3, 160),) * 5 + ((3, 256),)
    assert kg.replace_layers(three, width=128).convs == ((3, 128),) * 8 + ((3, 256),)
    assert kg.replace_layers(three, depth=6, width=256) == kg.replace_layers(three, size=2)
    with pytest.raises(kg.UsageError, match="nearest such stage"):
        kg.replace_layers(three, size=11)


@given(st.integers(2, 20), st.integers(1, 5))
def test_a_replaced_stage_keeps_its_cost_and_output(depth, size):
    stage = kg.replace_layers(constrained.A3, depth=depth, size=size)
    assert (len(stage.convs), stage.convs[-1]) == (depth, (size, 256))
    assert stage.cost == pytest.approx(constrained.A3.cost, rel=0.02)


def test_a_warm_start_takes_four_convolutions_and_the_dense_layers(tmp_path):
    shallow = randomize(kg.VGG("a", None, **SMALL))
    save_model(shallow, tmp_path / "a.keras", spec(labels="abc"))
    deep = kg.VGG("d", tmp_path / "a.keras", **SMALL)
    biases = {layer.name: layer.bias.numpy() for layer in deep.layers if layer.weights}
    copied = [name for name, bias in biases.items() if bias.any()]
    assert copied == ["conv1_1", "conv2_1", "conv3_1", "conv3_2", "fc6", "fc7", "main"]
    assert all((shallow.get_layer(name).bias.numpy() == biases[name]).all() for name in copied)
    assert not any(map(pretrained.is_pretrained, deep.layers))
    save_model(deep, tmp_path / "d.keras", spec(labels="abc"))
    for other in "be":
        with pytest.raises(kg.UsageError, match="does not hold weights"):
            kg.VGG(other, tmp_path / "d.keras", **SMALL)


def test_weights_that_do_not_exist_or_fit_are_refused(tmp_path):
    safetensors.numpy.save_file({"x": np.zeros(1)}, tmp_path / "other.safetensors")
    (tmp_path / "cut.safetensors").write_bytes(b"12")
    for name, weights, message in (
        ("vgg-c", "imagenet", "--weights none"),
        ("constrained-a", "imagenet", "--weights none"),
        ("googlenet-naive", "imagenet", "--weights none"),
        ("vgg-a", tmp_path / "other.safetensors", "does not hold weights"),
        ("vgg-a", tmp_path / "cut.safetensors", "damaged"),
    ):
        with pytest.raises(kg.UsageError, match=message):
            kg.NETWORKS[name].build(weights=weights, **SMALL)


def test_dense_evaluation_is_exact_at_the_models_own_size():
    model = randomize(kg.VGG("a", None, **SMALL))
    dense, (pixels,) = kg.DenseEvaluation(model, ["a", "b", "c"], scales=[64]), noise(1)
    expected = np.mean(model(np.stack([pixels, pixels[:, ::-1]])), 0)
    np.testing.assert_allclose(dense.run([dense.prepare(pixels)])[0], expected, atol=1e-5)
    assert dense.run([dense.prepare(np.tile(pixels, (1, 9, 1)))]).sum() == pytest.approx(1)


@pytest.mark.torch
@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_torchvisions_googlenet_gives_torchvisions_answers(suffix, tmp_path):
    import safetensors.torch
    import torch
    import torchvision

    torch.manual_seed(0)
    theirs = torchvision.models.GoogLeNet(transform_input=True, init_weights=False).eval()
    for name, tensor in theirs.state_dict().items():
        if name.endswith(("bn.weight", "running_var")):
            tensor.uniform_(0.7, 1.3)
        elif name.endswith(("bn.bias", "running_mean")):
            tensor.normal_(0, 0.2)
        elif tensor.ndim == 4:
            torch.nn.init.kaiming_normal_(tensor)
    save = torch.save if suffix == ".pth" else safetensors.torch.save_file
    save(theirs.state_dict(), tmp_path / f"weights{suffix}")
    assert_same_answers(kg.TorchvisionGoogLeNet(tmp_path / f"weights{suffix}"), theirs)


@pytest.mark.torch
def test_vgg16_gives_timms_answers():
    import timm

    assert_same_answers(kg.VGG("d"), timm.create_model("vgg16.tv_in1k", pretrained=True).eval())


@pytest.mark.torch
def test_a_state_dict_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "proof"), "w")

    (tmp_path / "trap.pth").write_bytes(pickle.dumps(Trap(), 2))
    with pytest.raises(kg.UsageError, match="more than a network's tensors"):
        torch_weights.read_state(tmp_path / "trap.pth")
    assert not (tmp_path / "proof").exists()


def assert_same_answers(ours, theirs):
    import torch

    pixels = np.concatenate([noise(1, 224), noise(1, 7).repeat(32, 1).repeat(32, 2)])
    normalized = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        expected = theirs(torch.tensor(normalized).float().permute(0, 3, 1, 2)).softmax(1).numpy()
    assert abs(expected[0] - expected[1]).max() > 0.01
    np.testing.assert_allclose(ours(pixels), expected, atol=1e-4)
