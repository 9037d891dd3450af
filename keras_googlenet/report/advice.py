"""Says what would most improve a model, from its report."""

from collections.abc import Iterator

from keras_googlenet.core.cost import round_up
from keras_googlenet.data.boxes.sizes import MOST_USUAL_SIDE
from keras_googlenet.report.records import Report
from keras_googlenet.tasks.evaluation import Evaluation

NAMED_CLASSES = 3
# In points of the main figure: a gap that is worth acting on, and an interval that is too wide.
NOTABLE, VAGUE = 0.02, 0.1
SURE_MISTAKE = 0.8


def advise(report: Report) -> Iterator[tuple[str, str]]:
    """Yields headings and sentences."""
    accuracy = report.accuracy
    if accuracy and accuracy.exported and report.data:
        yield from _about_photos(accuracy.exported, report.data["classes"])
        if sure := sum(mistake.probability >= SURE_MISTAKE for mistake in accuracy.mistakes):
            flag = "--draw DIR" if accuracy.exported.spec.has_boxes else "--suspects"
            yield (
                "Look at the labels",
                f"It is sure of {sure} of the mistakes below, which may be the labels' own. "
                f"`keras-googlenet check DATA {flag}` helps to find such labels.",
            )
        for finding in report.data["findings"]:
            if (
                finding["kind"] == "small_object_class"
                and report.model.input_size[0] <= MOST_USUAL_SIDE
            ):
                yield "Use a larger input", f"{finding['subjects'][0]}: {finding['detail']}."
    else:
        yield "Measure it", "Export with `--data`, and labelled photos in a test folder."
    yield from _about_budget(report)


def _about_photos(
    result: Evaluation, counts: dict[str, dict[str, int]]
) -> Iterator[tuple[str, str]]:
    scores = {name: [*row.values()][1] or 0 for name, row in result.per_class().items()}
    weak = sorted((n for n in scores if scores[n] < result.score - NOTABLE), key=scores.__getitem__)
    if weak:
        named = (
            f"{name} ({scores[name]:.0%}, from {counts.get(name, {}).get('train', 0)} photos)"
            for name in weak[:NAMED_CLASSES]
        )
        yield "Add training photos", f"It does worst on {', '.join(named)}."
    low, high = result.interval
    if result.split != "test" or high - low > VAGUE:
        yield (
            "Add test photos",
            f"The true figure may be anywhere from {low:.0%} to {high:.0%}. Put photos from real "
            "use, taken on another day, in a test folder.",
        )


def _about_budget(report: Report) -> Iterator[tuple[str, str]]:
    chosen = next(each for each in report.candidates if each.chosen)
    fastest = min(report.candidates, key=lambda candidate: candidate.macs)
    if fastest.macs < chosen.macs and fastest.against_trained:
        yield (
            "For more speed",
            f"`--max-macs {round_up(fastest.macs):.2g}` is about "
            f"{chosen.latency_ms / fastest.latency_ms:.1f} times as fast. On validation it changed "
            f"the score by {-100 * fastest.against_trained.drop:+.1f} points.",
        )
    change = chosen.against_trained
    if report.settings.is_tight and change and change.drop > report.settings.allowed_drop:
        yield "For more accuracy", f"The budget cost {100 * change.drop:.1f} points. Raise it."
