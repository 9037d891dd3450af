import re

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
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists()


def test_every_public_name_imports_and_is_in_the_manual():
    manual = (ROOT / "docs/python.md").read_text()
    assert [name for name in kg.__all__ if not getattr(kg, name) or name not in manual] == []


@pytest.mark.slow
def test_the_python_examples_run(photos, real_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("keras_googlenet.models.pretrained.fetch", lambda *_: real_weights)
    (tmp_path / "photos").symlink_to(photos)
    draw("red", 0).save("cat.jpg")
    for page in PAGES:
        exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
    assert all(kg.evaluate(folder, photos).top1 > 0.9 for folder in ("bundle", "custom", "signs"))
