"""Ends a graph in probabilities that are calibrated, and that flatten for an unfamiliar photo.

A photo is unfamiliar if its pooled features are far, in Mahalanobis distance, from those that the
training photos with the same answer have.
"""

import dataclasses

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from keras_googlenet.graph.endings import ANSWER
from keras_googlenet.graph.graph import Graph
from keras_googlenet.graph.reading import graft
from keras_googlenet.tasks.classification.task import Classification

DIRECTIONS = 128
STEEPNESS = 30.0
# The gate never shuts fully, so the labels keep their order.
LEAST_OPENING = 1e-3


@dataclasses.dataclass(frozen=True)
class Familiarity:
    """What the training photos' features are like.

    Attributes:
        centres: Gives the expected features from the answers. Its last row is added.
        directions: Those in which features vary most, scaled by how much that is forgiven.
        scale: Takes the squared distance to 1 at the edge of what is familiar.
    """

    centres: np.ndarray
    directions: np.ndarray
    scale: float = 1.0

    @classmethod
    def fit(cls, features: np.ndarray, answers: np.ndarray) -> Familiarity:
        inputs = np.pad(answers.astype(float), ((0, 0), (0, 1)), constant_values=1)
        gram = inputs.T @ inputs + 1e-2 * np.eye(inputs.shape[1])
        centres = np.linalg.solve(gram, inputs.T @ features)
        variances, directions = np.linalg.eigh(np.cov((features - inputs @ centres).T))
        count = max(1, min(DIRECTIONS, len(features) // 8, len(variances) // 2))
        # All the lesser directions share one variance, so they need no weights of their own.
        forgiven = 1 - variances[:-count].mean() / variances[-count:].clip(1e-12)
        return cls(centres, directions[:, -count:] * forgiven.clip(0, 1) ** 0.5)

    def distances(self, features: np.ndarray, answers: np.ndarray) -> np.ndarray:
        gaps = features - answers @ self.centres[:-1] - self.centres[-1]
        return np.asarray(self.scale * ((gaps**2).sum(1) - ((gaps @ self.directions) ** 2).sum(1)))


def measuring_ending(graph: Graph) -> Graph:
    """Gives the logits and then the features that `Familiarity` takes, in one row."""

    def both(logits: KerasTensor, *maps: KerasTensor) -> KerasTensor:
        return layers.Concatenate()([logits, *map(_shares, maps)])

    return graft(graph, ANSWER, both, graph.output.name, *taps(graph))


def guarded_ending(
    graph: Graph, task: Classification, temperature: float, known: Familiarity
) -> Graph:
    def answer(logits: KerasTensor, *maps: KerasTensor) -> KerasTensor:
        logits = layers.Rescaling(1 / temperature)(logits)
        answers = layers.Activation(task.activation)(logits)
        features = ops.concatenate([*map(_shares, maps)], 1)
        gaps = features - dense(answers, known.centres[:-1], known.centres[-1])
        gaps = layers.Rescaling(known.scale**0.5)(gaps)
        forgiven = dense(gaps, known.directions, 0)
        margin = dense(gaps * gaps, np.full((gaps.shape[1], 1), -STEEPNESS), STEEPNESS)
        margin += dense(forgiven * forgiven, np.full((forgiven.shape[1], 1), STEEPNESS), 0)
        opening = layers.Rescaling(1 - LEAST_OPENING, LEAST_OPENING)(ops.sigmoid(margin))
        opening = _widened(opening, logits)
        logits = (logits - task.unsure_logit) * opening + task.unsure_logit
        return layers.Activation(task.activation, name="probabilities")(logits)

    return graft(graph, ANSWER, answer, graph.output.name, *taps(graph))


def taps(graph: Graph) -> list[str]:
    """Returns the maps that enter and leave the last stage, which sees little but the classes."""
    maps = [node.name for node in graph.nodes if len(graph.shapes[node.name]) == 3]
    stage = [name for name in maps if graph.shapes[name][:2] == graph.shapes[maps[-1]][:2]]
    return [*dict.fromkeys(stage[:1] + stage[-1:])]


def guard_macs(graph: Graph) -> int:
    """Returns the most that `guarded_ending` adds to a graph, or to any that is cut from it."""
    features = sum(graph.shapes[name][-1] for name in taps(graph))
    return (features + 1) * (min(DIRECTIONS, features) + graph.shapes[graph.output.name][0] + 4)


def _shares(maps: KerasTensor) -> KerasTensor:
    """Takes the root of each channel's share, which no contrast or single loud channel sways."""
    means = layers.GlobalAveragePooling2D()(layers.ReLU()(maps))
    total = dense(means, np.ones((means.shape[1], 1)), 1e-3)
    return ops.sqrt(means / _widened(total, means))


def _widened(column: KerasTensor, like: KerasTensor) -> KerasTensor:
    """Repeats one number, since the GPU delegate's OpenGL backend does not broadcast it."""
    return dense(column, np.ones((1, like.shape[1])), 0)


def dense(x: KerasTensor, kernel: np.ndarray, bias: np.ndarray | float) -> KerasTensor:
    layer = keras.layers.Dense(kernel.shape[1])
    output = layer(x)
    layer.set_weights([kernel, bias + np.zeros(kernel.shape[1])])
    return output
