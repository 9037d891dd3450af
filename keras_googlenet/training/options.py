"""What the user asks of training."""

import dataclasses

from keras_googlenet.core.errors import require_choice, require_range
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.spec import DETECTORS, FRAMINGS, PROPOSALS
from keras_googlenet.images.framing import MAX_SIZE, MIN_SIZE
from keras_googlenet.training.recipes import Recipe, choose_recipe

RECIPE_FIELDS = ("epochs", "batch_size", "learning_rate", "patience")


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """The keyword arguments of `train`, and half of those of `run`.

    Attributes:
        model: The name of the network, such as `"vgg16"`. The default is GoogLeNet.
        weights: `"imagenet"`, a weights file, an earlier bundle, or None to train from scratch.
            An earlier run's `model`, `width` and `image_size` become the defaults.
        recipe: A `Recipe` or the name of one. The default depends on `weights`.
        epochs: Changes the recipe's, as do `batch_size`, `learning_rate` and `patience`.
        image_size: The input's side. The default is the data set's, 224 unless you chose another.
        width: Multiplies every layer's filters, when training from scratch.
        framing: `whole` or `centre`. The default is `whole`, unless the recipe crops.
        mirror: Whether a photo's mirror image has the same labels.
        seed: Fixes the starting weights, the order and the views.
        detector: For boxes: `single-shot`, the default, or `rcnn`, which only `run` trains.
        proposals: R-CNN's regions. `paper` has doubled superpixels and 200 learned boxes, and
            `rcnn` has plain selective search.
        box_regression: Whether R-CNN moves each region onto its object. The paper's does not.
    """

    model: str | None = None
    weights: PathLike | None = "imagenet"
    recipe: Recipe | str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    image_size: int | None = None
    width: float | None = None
    framing: str | None = None
    mirror: bool = True
    seed: int = 0
    detector: str | None = None
    proposals: str = "paper"
    box_regression: bool = False

    def __post_init__(self) -> None:
        require_range("--image-size", self.image_size, MIN_SIZE, MAX_SIZE)
        require_range("--width", self.width, 0.05, 4)
        require_range("--seed", self.seed, 0, 2**31 - 1)
        require_choice("framing", self.framing or FRAMINGS[0], FRAMINGS)
        require_choice("detector", self.detector or DETECTORS[0], DETECTORS)
        require_choice("proposals", self.proposals, PROPOSALS)
        self.changed(choose_recipe(self.recipe, pretrained=True))

    def changed(self, recipe: Recipe) -> Recipe:
        given = {name: getattr(self, name) for name in RECIPE_FIELDS}
        return dataclasses.replace(recipe, **{k: v for k, v in given.items() if v is not None})
