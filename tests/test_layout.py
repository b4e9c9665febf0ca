import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PACKAGES = ("models", "pipeline", "flows")


def imports(package):
    found = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found.add(node.module.split(".")[0])
    return found - set(sys.stdlib_module_names)


def declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["cluster"]
    return {canonicalize_name((x := Requirement(line)).name): x for line in lines}


def test_models_run_on_a_bare_machine():
    assert imports("models") == {"models", "numpy", "onnxruntime", "safetensors", "scipy", "torch"}


def test_each_part_imports_only_those_before_it_in_the_data_flow():
    subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=ROOT, check=True
    )


def test_no_name_has_two_meanings():
    classes = [
        node.name
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    assert [name for name, count in Counter(classes).items() if count > 1] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_every_import_is_a_declared_dependency(package):
    providers, names = packages_distributions(), set(declared())
    for module in imports(package) - set(PACKAGES):
        assert names & set(map(canonicalize_name, providers[module])), module


def test_every_place_names_the_same_python():
    version = (ROOT / ".python-version").read_text().strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f"=={version}.*"
    assert set(re.findall(r"python:(\d+\.\d+)", (ROOT / "docker/Dockerfile").read_text())) == {
        version
    }


def test_the_pins_satisfy_the_ranges():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    for name, requirement in declared().items():
        versions = [next(iter(pin.specifier)).version for pin in pins if pin.name == name]
        assert versions, name
        assert all(version in requirement.specifier for version in versions), name


def test_the_wheel_holds_the_weights_and_the_schema(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert set(zipfile.ZipFile(wheel).namelist()) >= {
        "models/shipped/paper.safetensors",
        "models/shipped/history.safetensors",
        "models/shipped/scores.json",
        "pipeline/stores/migrations/env.py",
        "pipeline/stores/migrations/versions/0001_schema.sql",
        "pipeline/stores/migrations/versions/0002_analysis/1_points.sql",
    }
