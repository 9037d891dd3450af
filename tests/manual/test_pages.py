import re
from pathlib import Path

import pytest

import keras_googlenet as kg
from keras_googlenet.cli.main import build_parser
from tests.support import ROOT, draw

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text().replace("\\\n", "")
    for line in re.findall(r"^(?:.* && \S*)?keras-googlenet ([^#\n]+)", text, re.MULTILINE):
        assert build_parser().parse_args(line.split()).execute
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]


def code_in(*pages):
    return " ".join(
        re.findall(r"```.*?```|`[^`]+`", "".join(map(Path.read_text, pages)), re.DOTALL)
    )


def test_every_public_name_imports_and_is_in_the_manual():
    # As a name of its own: `Report` is not in `report.json`, nor `train` in `data.train`.
    named = re.findall(r"(?:kg\.|(?<![\w./-]))(\w+)", code_in(ROOT / "docs/python.md"))
    assert [name for name in kg.__all__ if not getattr(kg, name) or name not in named] == []


def test_every_flag_is_in_the_manual():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    flags = {
        action.option_strings[-1]
        for c in commands
        for action in c._actions
        if action.option_strings
    }
    assert flags - set(re.findall(r"--[\w-]+", code_in(*PAGES))) == {"--helpfull", "--helpshort"}


def test_help_gives_each_default_and_an_example_that_parses():
    for name, command in build_parser()._subparsers._group_actions[0].choices.items():
        program, *words = command.epilog.removeprefix("example: ").split()
        assert (program, words[0]) == ("keras-googlenet", name) and build_parser().parse_args(words)
        flags = [a for a in command._actions if a.option_strings and not a.required]
        assert [
            a.dest for a in flags if "default" not in a.help and "help" not in a.option_strings[-1]
        ] == []


def test_only_the_tasks_and_the_spec_know_which_task_is_which():
    package = ROOT / "keras_googlenet"
    kind = r"CLASSIFICATION|MULTI_LABEL|SingleLabel|MultiLabel|task\S* [=!]= ['\"]"
    knowing = {p for p in package.rglob("*.py") if re.search(kind, p.read_text())}
    assert knowing - set(package.glob("tasks/**/*.py")) == {package / "core/spec.py"}


@pytest.mark.slow
def test_the_python_examples_run(photos, shapes, real_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("keras_googlenet.models.pretrained.fetch", lambda *_: real_weights)
    (tmp_path / "photos").symlink_to(photos)
    (tmp_path / "boxes").symlink_to(shapes)
    draw("red", 0).save("cat.jpg")
    for page in PAGES:
        exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
    assert all(kg.evaluate(folder, photos).top1 > 0.9 for folder in ("bundle", "custom", "signs"))
