"""The package, installed outside the checkout, trains from another folder."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from cases import ROOT


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel from sdist", "git url"])
def test_an_installed_copy_trains(route, tmp_path):
    source = tmp_path / "source"
    for folder in ("src", "conf", "data"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, source)
    if route == "git url":
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    else:
        # With no flags, `build` makes the sdist and then the wheel from that.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source)
        (package,) = (tmp_path / "dist").glob("*.whl")

    # The new environment borrows this one's dependencies, but not its link to the checkout.
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    run(python, "-m", "pip", "install", *flags, package)
    shutil.rmtree(source)

    assert str(packages) in run(python, "-c", "import driftwork; print(driftwork.__file__)")
    run(python.with_name("driftwork"), "train", "experiment=demo", "steps=2", "out=run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["log_z"] == pytest.approx(-55.226, abs=0.15)
