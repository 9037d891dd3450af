"""From a folder of labelled photos to a fast int8 GoogLeNet, for a phone and a server.

Names are imported on first use, so running a `.tflite` never loads TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from keras_googlenet.bundle.benchmark import benchmark as benchmark
    from keras_googlenet.bundle.exporting import export as export
    from keras_googlenet.bundle.job import run as run
    from keras_googlenet.bundle.opening import evaluate as evaluate
    from keras_googlenet.bundle.opening import open_model as open_model
    from keras_googlenet.compression.edits.dense import DenseEvaluation as DenseEvaluation
    from keras_googlenet.compression.options import ExportOptions as ExportOptions
    from keras_googlenet.compression.search import compress as compress
    from keras_googlenet.core.errors import CheckError as CheckError
    from keras_googlenet.core.errors import UsageError as UsageError
    from keras_googlenet.data.sources import check_data as check_data
    from keras_googlenet.images.augmentation import Augmentation as Augmentation
    from keras_googlenet.inference.classifier import Classifier as Classifier
    from keras_googlenet.inference.crops import MultiCrop as MultiCrop
    from keras_googlenet.inference.explanation import explain as explain
    from keras_googlenet.inference.prediction import Ensemble as Ensemble
    from keras_googlenet.models.catalog import NETWORKS as NETWORKS
    from keras_googlenet.models.constrained import Constrained as Constrained
    from keras_googlenet.models.cost import count_cost as count_cost
    from keras_googlenet.models.googlenet import GoogLeNet as GoogLeNet
    from keras_googlenet.models.googlenet_torchvision import (
        TorchvisionGoogLeNet as TorchvisionGoogLeNet,
    )
    from keras_googlenet.models.replacement import Conv as Conv
    from keras_googlenet.models.replacement import Stage as Stage
    from keras_googlenet.models.replacement import replace_layers as replace_layers
    from keras_googlenet.models.storage import load_model as load_model
    from keras_googlenet.models.vgg import VGG as VGG
    from keras_googlenet.report.records import Report as Report
    from keras_googlenet.serving.launcher import serve as serve
    from keras_googlenet.training.compiling import compile_model as compile_model
    from keras_googlenet.training.dataset import Dataset as Dataset
    from keras_googlenet.training.dataset import load_dataset as load_dataset
    from keras_googlenet.training.fitting import train as train
    from keras_googlenet.training.recipes import RECIPES as RECIPES
    from keras_googlenet.training.recipes import Recipe as Recipe

_MODULES = {
    "GoogLeNet": "models.googlenet",
    "VGG": "models.vgg",
    "Constrained": "models.constrained",
    "TorchvisionGoogLeNet": "models.googlenet_torchvision",
    "NETWORKS": "models.catalog",
    "replace_layers": "models.replacement",
    "Stage": "models.replacement",
    "Conv": "models.replacement",
    "MultiCrop": "inference.crops",
    "DenseEvaluation": "compression.edits.dense",
    "explain": "inference.explanation",
    "count_cost": "models.cost",
    "load_model": "models.storage",
    "load_dataset": "training.dataset",
    "Dataset": "training.dataset",
    "check_data": "data.sources",
    "Augmentation": "images.augmentation",
    "Recipe": "training.recipes",
    "RECIPES": "training.recipes",
    "compile_model": "training.compiling",
    "train": "training.fitting",
    "compress": "compression.search",
    "ExportOptions": "compression.options",
    "export": "bundle.exporting",
    "run": "bundle.job",
    "Report": "report.records",
    "open_model": "bundle.opening",
    "evaluate": "bundle.opening",
    "benchmark": "bundle.benchmark",
    "serve": "serving.launcher",
    "Classifier": "inference.classifier",
    "Ensemble": "inference.prediction",
    "UsageError": "core.errors",
    "CheckError": "core.errors",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
