"""What differs between one label a photo, several, and boxes."""

from keras_googlenet.core.errors import require_choice
from keras_googlenet.core.spec import CLASSIFICATION, DETECTION, MULTI_LABEL, ModelSpec
from keras_googlenet.tasks.classification.multi_label import MultiLabel
from keras_googlenet.tasks.classification.single_label import SingleLabel
from keras_googlenet.tasks.classification.task import Classification
from keras_googlenet.tasks.detection.task import Detection
from keras_googlenet.tasks.task import Task

CLASSIFIERS: dict[str, Classification] = {CLASSIFICATION: SingleLabel(), MULTI_LABEL: MultiLabel()}
TASKS: dict[str, Task] = {**CLASSIFIERS, DETECTION: Detection()}


def task_of(spec: ModelSpec) -> Task:
    require_choice("task", spec.task, tuple(TASKS))
    return TASKS[spec.task]


def classifying(spec: ModelSpec, feature: str) -> Classification:
    """Returns the task, for a feature that only classifiers have."""
    spec.require_labels_only(feature)
    return CLASSIFIERS[spec.task]
