"""What `import driftwork` offers."""

import subprocess
import sys

import pytest
import yaml
from hydra.utils import get_class

import driftwork
from driftwork.config import catalogue


def test_every_model_is_exported():
    for file in (catalogue.CONF / "model").rglob("*.yaml"):
        content = yaml.safe_load(file.read_text("utf-8"))
        method = get_class(content.get("model", content)["_target_"])
        assert getattr(driftwork, method.__name__) is method


def test_every_name_has_a_docstring_of_its_own():
    texts = {name: getattr(driftwork, name).__doc__ or "" for name in driftwork.__all__}
    # A dataclass without one is given its signature.
    assert [name for name, text in texts.items() if not text or text.startswith(f"{name}(")] == []


def test_the_names_are_listed_without_loading_torch():
    code = "import sys, driftwork; print(*dir(driftwork)); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    names, modules = (set(line.split()) for line in done.stdout.splitlines())
    assert {"PIS", "Target", "train"} <= names
    assert not {"torch", "numpy", "hydra"} & modules


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="PSI"):
        _ = driftwork.PSI
