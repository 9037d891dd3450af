import numpy as np
import pytest

from keras_googlenet.bundle.verification import confirm_on_test
from keras_googlenet.compression.options import ExportOptions
from tests.support import compare


@pytest.mark.parametrize(
    ("count", "lost", "gained", "passed", "excused"),
    [
        (1000, 13, 6, True, False),
        (1000, 30, 14, False, False),
        (153, 2, 0, True, True),
        (153, 12, 0, False, False),
    ],
)
def test_a_loss_over_the_limit_is_never_passed_in_silence(count, lost, gained, passed, excused):
    before, after = np.zeros((2, count), int)
    after[:lost], before[lost : lost + gained] = 1, 1
    change = compare(np.eye(2)[before], np.eye(2)[after], np.zeros(count, int))
    check = confirm_on_test(change, ExportOptions())
    assert (check.passed, "over the limit" in check.detail) == (passed, excused)
    assert not check.required
