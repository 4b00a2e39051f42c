"""Installed outside the checkout. Only marltui is installed; its dependencies are borrowed."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import TINY

CHECKOUT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_wheel(source):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", source.parent, source)
    return next(source.parent.glob("marltui-*.whl"))


def from_git(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_an_installed_copy_trains(package, tmp_path):
    source = tmp_path / "source"
    for folder in ("marltui", "marltui_track", "conf"):
        shutil.copytree(CHECKOUT / folder, source / folder)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / file, source)

    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    [site_packages] = environment.glob("lib/python*/site-packages")
    # A folder named in a .pth file has its own .pth files ignored, the editable install's too.
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin" / "python"
    run(python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, package(source))
    shutil.rmtree(source)

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    conf = run(
        python, "-c", "from marltui.config.sections.catalog import CONF; print(CONF)", **away
    )
    assert Path(conf.strip()) == (site_packages / "marltui" / "conf").resolve()
    launch = [environment / "bin" / "marltui", "launch", *TINY, "experiment.max_n_iters=2"]
    status = json.loads(run(*launch, "--wait", "--json", **away))
    assert (status["state"], status["iteration"]) == ("finished", 2)
