"""simrl installed outside the checkout. It borrows its dependencies from the environment that runs the tests."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BRIEFEST = ("policy.tiny.episodes=20", "policy.tiny.steps=5", "train.steps=1", "train.groups=1", "eval.tasks=2")

pytestmark = pytest.mark.slow


def output(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def wheel(folder):
    """By way of the source distribution, as an index would serve it."""
    output(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a clone")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.long
@pytest.mark.parametrize("source", [pytest.param(wheel, marks=pytest.mark.fragile), git_url])
def test_it_runs_the_main_job_and_finds_what_is_bundled(source, tmp_path):
    site = tmp_path / "site"
    install = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site)
    output(*install, source(tmp_path / "dist"))
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    bundled = output(sys.executable, "-c", "from simrl.core.files import BUNDLED; print(BUNDLED)", **elsewhere)
    assert bundled.strip() == str(site / "simrl/bundled")

    run = ("+scenario=mcp_perturb", *BRIEFEST, "eval.per_perturbation=0", "run_dir=run")
    output(sys.executable, "-m", "simrl.run", *run, **elsewhere)
    assert json.loads((tmp_path / "run/summary.json").read_text())["evaluated_on"] == "real"
    output(site / "bin/simrl", "report", "run", **elsewhere)
    output(site / "bin/simrl", "check", "search_fictional", "--perturbations", "flaky_api", "--seeds", 1, **elsewhere)
    output(site / "bin/simrl", "world", "build", "tiny_fleet", "--count", 1, "--out", "worlds", **elsewhere)
    assert len(list(tmp_path.glob("worlds/*.sqlite"))) == 1


def test_every_library_that_the_package_imports_is_declared():
    def plain(name):
        return re.sub(r"[-_.]", "", re.match(r"[\w.-]+", name)[0]).lower()

    declared = set(map(plain, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]))
    nodes = (node for path in ROOT.glob("simrl/**/*.py") for node in ast.walk(ast.parse(path.read_bytes())))
    imported = {
        name.partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)
        for name in ([node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names])
    }
    providers = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"simrl"}
    assert sorted(name for name in outside if not declared & set(map(plain, providers.get(name, [])))) == []
