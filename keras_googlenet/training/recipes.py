"""How to train. Change a recipe with `dataclasses.replace`."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from keras_googlenet.core.errors import UsageError, require_choice, require_range
from keras_googlenet.core.spec import CENTRE
from keras_googlenet.images.augmentation import MILD_AREA, PAPER, Augmentation
from keras_googlenet.images.framing import MIN_SIZE

SMALL_AREA = (0.2, 0.6)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Training settings. The defaults train from scratch.

    Attributes:
        epochs: If None, as many as show about `views` photos, kept within `epoch_range`.
        batch_size: The photos in one step, over all devices.
        optimizer: `muon` (see `ConvMuon`), `adam`, or `sgd` with momentum.
        learning_rate: The peak rate.
        schedule: `cosine`, after a short warm-up. The others multiply the rate by `decay`:
            `steps` every `decay_epochs`, `milestones` after each of those epochs, and `plateau`
            after `decay_epochs` without a better one.
        weight_decay: The share of each kernel that is taken off per unit of learning rate.
        polyak: The decay of the running average of the weights. The average is what is scored
            and kept. None turns it off.
        patience: Training stops after this many epochs without a better one.
        frozen: Pretrained layers whose names start with one of these are not trained.
        view_scale: Where views are crops, they have this share of the input's side. With smaller
            crops to match, objects keep their size and a step costs half.
        balance_classes: Lifts rare classes in the loss.
        normalization: What a network that starts from random weights is built with.
    """

    epochs: int | None = None
    views: int = 150_000
    epoch_range: tuple[int, int] = (30, 100)
    batch_size: int = 32
    optimizer: str = "muon"
    learning_rate: float = 2e-2
    momentum: float = 0.9
    schedule: str = "cosine"
    decay: float = 0.96
    decay_epochs: int = 8
    milestones: tuple[int, ...] = ()
    weight_decay: float = 0.0
    polyak: float | None = None
    patience: int | None = None
    augmentation: Augmentation = dataclasses.field(default_factory=Augmentation)
    frozen: tuple[str, ...] = ()
    view_scale: float = 1.0
    balance_classes: bool = True
    normalization: str | None = "batch"

    def __post_init__(self) -> None:
        require_range("--epochs", self.epochs, 1, 1e5)
        require_range("--batch-size", self.batch_size, 1, 65536)
        require_range("--learning-rate", self.learning_rate, 1e-12, 1e6)
        require_range("--patience", self.patience, 1, 1e5)
        require_range("polyak", self.polyak, 0, 1)
        require_range("view_scale", self.view_scale, 0.25, 1)
        require_choice("optimizer", self.optimizer, ("muon", "adam", "sgd"))
        require_choice("schedule", self.schedule, ("cosine", "steps", "milestones", "plateau"))

    def framed(self, framing: str, mirror: bool, area: Sequence[float] | None = None) -> Recipe:
        """Returns this recipe with views that suit a framing. Any new crops have `area`."""
        low, high = area or (SMALL_AREA if self.view_scale < 1 else MILD_AREA)
        views = dataclasses.replace(self.augmentation.framed(framing, (low, high)), flip=mirror)
        return dataclasses.replace(self, augmentation=views)

    def plateau_rate(self, scores: Sequence[float]) -> float:
        """Returns the `plateau` schedule's rate after epochs with these validation scores."""
        rate, best, waited = self.learning_rate, -math.inf, 0
        for score in scores:
            best, waited = max(best, score), 0 if score > best else waited + 1
            if waited == self.decay_epochs:
                rate, waited = rate * self.decay, 0
        return rate

    def epochs_for(self, photos: int) -> int:
        return self.epochs or min(
            max(round(self.views / photos), self.epoch_range[0]), self.epoch_range[1]
        )

    def view_size(self, image_size: int) -> int:
        return (
            min(image_size, max(MIN_SIZE, round(image_size * self.view_scale / 16) * 16))
            if self.view_scale < 1 and self.augmentation.framing == CENTRE
            else image_size
        )


# The papers' weight decay of 5e-4 passes through the momentum, which makes it ten times as much.
VGG = Recipe(
    epochs=74,
    batch_size=256,
    optimizer="sgd",
    learning_rate=0.01,
    schedule="plateau",
    decay=0.1,
    decay_epochs=5,
    weight_decay=5e-3,
    patience=20,
    balance_classes=False,
    normalization=None,
)
CHAIN_FINE_TUNE = Recipe(views=13_000, epoch_range=(3, 20), learning_rate=1e-3)
RECIPES = {
    "fine-tune": Recipe(
        views=13_000,
        epoch_range=(3, 20),
        learning_rate=4e-3,
        frozen=("conv", "inception_3"),
        view_scale=160 / 224,
    ),
    "scratch": Recipe(),
    # Short, since the search trains the smaller model for longer.
    "detector-fine-tune": Recipe(
        views=4000,
        epoch_range=(2, 40),
        batch_size=8,
        learning_rate=3e-3,
        frozen=("conv", "inception_3"),
    ),
    "detector-scratch": Recipe(views=60_000, epoch_range=(10, 150), batch_size=16),
    # The paper gives no rate, weight decay or length; these are from Caffe's replica. Its decay of
    # 2e-4 passes through the momentum, which makes it ten times as much.
    "paper": Recipe(
        epochs=250,
        optimizer="sgd",
        learning_rate=0.01,
        schedule="steps",
        weight_decay=2e-3,
        polyak=0.999,
        patience=32,
        augmentation=PAPER,
        balance_classes=False,
        normalization="lrn",
    ),
    **{
        name: dataclasses.replace(
            VGG, learning_rate=rate, augmentation=Augmentation(short_side=sides, pca_colour=0.1)
        )
        for name, sides, rate in (
            ("vgg", (256, 256), 0.01),
            ("vgg-384", (384, 384), 0.001),
            ("vgg-jittered", (256, 512), 0.001),
        )
    },
    "vgg-fine-tune": dataclasses.replace(
        CHAIN_FINE_TUNE, frozen=("conv1", "conv2", "conv3", "conv4", "fc6")
    ),
    "constrained-fine-tune": dataclasses.replace(CHAIN_FINE_TUNE, frozen=("conv1", "conv2")),
    "constrained": dataclasses.replace(
        VGG,
        epochs=75,
        batch_size=128,
        schedule="milestones",
        milestones=(10, 70),
        patience=None,
        augmentation=Augmentation(short_side=(256, 256), pca_colour=0.1),
    ),
}


def choose_recipe(
    recipe: Recipe | str | None, pretrained: bool, family: Mapping[str, str] | None = None
) -> Recipe:
    """Looks a recipe up. `family` says which of them a network means by a shared name."""
    if isinstance(recipe, Recipe):
        return recipe
    name = recipe or ("fine-tune" if pretrained else "scratch")
    if name not in RECIPES:
        raise UsageError(f"--recipe must be one of {', '.join(RECIPES)}. Received: {name!r}")
    return RECIPES[(family or {}).get(name, name)]
