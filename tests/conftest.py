import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import support

os.environ.update(
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    TF_ENABLE_ONEDNN_OPTS="1",
)
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("fuzz", settings.get_profile("quick"), max_examples=3000)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("KERAS_GOOGLENET_TEST_DATA")):
        pytest.skip("KERAS_GOOGLENET_TEST_DATA does not name a folder of real weights and photos")
    return Path(folder)


@pytest.fixture
def released(real_data, tmp_path):
    """A bundle of format 1, as the first release wrote it."""
    source, folder = real_data / "released" / "format-1", tmp_path / "released"
    for path in filter(Path.is_file, source.rglob("*")):
        (copy := folder / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes())
    return folder


@pytest.fixture(scope="session")
def real_weights(real_data):
    return real_data / "weights" / "bvlc_googlenet.onnx"


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    support.write_classes(folder / "train", 40)
    support.write_classes(folder / "test", 10, first_seed=500)
    return folder


@pytest.fixture(scope="session")
def data(photos):
    import keras_googlenet as kg

    return kg.load_dataset(photos, image_size=64, batch_size=16)


@pytest.fixture(scope="session")
def trained(data):
    """A small network with LRN and an auxiliary head, trained as the README's Python example is."""
    import keras

    import keras_googlenet as kg

    keras.utils.set_random_seed(0)
    model = support.tiny_network(normalization="lrn")
    kg.compile_model(model)
    model.fit(data.train, epochs=12, verbose=0)
    return model


@pytest.fixture(scope="session")
def bundle(trained, data, tmp_path_factory):
    import keras_googlenet as kg

    folder = tmp_path_factory.mktemp("bundle")
    kg.export(trained, folder, data)
    return folder


@pytest.fixture(scope="session")
def plain(bundle):
    """The bundle's network without LRN or its guard, whose removal would only slow the tests."""
    import keras_googlenet as kg
    from keras_googlenet.compression.edits.folding import simplify
    from keras_googlenet.graph.building import build
    from keras_googlenet.graph.reading import read
    from keras_googlenet.models.storage import attach_spec

    model = build(support.ended(simplify(read(kg.load_model(bundle / "model.keras")))))
    attach_spec(model, support.spec(labels=support.COLOURS))
    return model


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from keras_googlenet.bundle.demo import write_shapes

    write_shapes(folder := tmp_path_factory.mktemp("shapes"), 200)
    return folder


@pytest.fixture(scope="session")
def detector(shapes, tmp_path_factory):
    """The bundle of a detector whose backbone is three convolutions, trained by a plain `fit`."""
    import keras

    import keras_googlenet as kg
    from keras_googlenet.models import blocks
    from keras_googlenet.models.detector import on_backbone

    keras.utils.set_random_seed(0)
    image = blocks.image_input((64, 64, 3))
    x, maps = blocks.normalize(image), []
    for name in ("conv1", "pool1", "conv3", "conv4", "conv5"):
        maps.append(x := blocks.Blocks("batch", 1).conv(x, 32, 3, name, strides=2))
    model = on_backbone(image, maps[2:], classes=3, width=0.5)
    data, folder = kg.load_dataset(shapes, 64, 16), tmp_path_factory.mktemp("detector")
    kg.compile_model(model, epochs=25, steps_per_epoch=len(data.train))
    model.fit(data.train, epochs=25, verbose=0)
    kg.export(model, folder, data)
    return folder
