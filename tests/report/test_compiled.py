import sys

import jinja2
import pytest

from loadgen.report.html.compiled import CompiledTemplates


@pytest.fixture
def render(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def render(text):
        (tmp_path / "page").write_text(text)
        loader, cache = jinja2.FileSystemLoader(tmp_path), CompiledTemplates(tmp_path)
        return jinja2.Environment(loader=loader, bytecode_cache=cache).get_template("page").render()

    return render


def test_a_template_is_compiled_again_only_when_it_changes(render, monkeypatch):
    assert (render("{{ 1 + 1 }}"), render("{{ 1 + 2 }}")) == ("2", "3")
    monkeypatch.delattr(jinja2.Environment, "compile")
    assert render("{{ 1 + 2 }}") == "3"


def test_an_install_that_cannot_be_written_to_still_renders(render, tmp_path):
    (tmp_path / "__pycache__").write_text("a file, where the folder would go")
    assert render("{{ 1 + 1 }}") == "2"
