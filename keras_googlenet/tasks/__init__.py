"""What differs between one label a photo and several. No other package asks which it has."""

from keras_googlenet.core.errors import require_choice
from keras_googlenet.core.spec import CLASSIFICATION, MULTI_LABEL, ModelSpec
from keras_googlenet.tasks.classification.multi_label import MultiLabel
from keras_googlenet.tasks.classification.single_label import SingleLabel
from keras_googlenet.tasks.task import Task

TASKS: dict[str, Task] = {CLASSIFICATION: SingleLabel(), MULTI_LABEL: MultiLabel()}


def task_of(spec: ModelSpec) -> Task:
    require_choice("task", spec.task, tuple(TASKS))
    return TASKS[spec.task]
