"""When one of these fails after verl is upgraded, simrl/learn/verl/internals.py needs to follow."""

import ast
import inspect
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import simrl.learn.verl

pytestmark = pytest.mark.slow

FOLDER = Path(simrl.learn.verl.__file__).parent
NOT_VERLS = {"_get_node", "_target_"}  # OmegaConf's and Hydra's


def private_uses(path):
    """Each private name that the file reads, sets or defines: its owner, the name, and the node that uses it."""
    for top in ast.parse(path.read_text()).body:
        for node in ast.walk(top):
            called = node.func if isinstance(node, ast.Call) else node
            if isinstance(called, ast.Attribute):
                owner, name = ast.unparse(called.value), called.attr
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and isinstance(top, ast.ClassDef):
                owner, name = "self", node.name
            else:
                continue
            if re.match("_[^_]", name):
                yield top.name if owner == "self" else owner, name, node


def verls_source(owner):
    """Of a module of verl's, or of verl's classes among the ancestors of one of ours."""
    parts = owner.__mro__ if inspect.isclass(owner) else [owner]
    return "".join(inspect.getsource(part) for part in parts if inspect.getmodule(part).__name__.startswith("verl."))


USES = list(private_uses(FOLDER / "internals.py"))


@pytest.mark.parametrize(("owner", "name"), sorted({(owner, name) for owner, name, _ in USES}))
def test_verl_still_has_each_private_name_with_the_same_parameters(owner, name):
    ours = getattr(import_module("simrl.learn.verl.internals"), owner)
    assert re.search(rf"\b{name}\b", verls_source(ours)), f"verl no longer has {name}, which {owner} relies on"
    for node in (node for *use, node in USES if use == [owner, name]):
        if isinstance(node, ast.Call):
            keywords = {keyword.arg: None for keyword in node.keywords}
            inspect.signature(getattr(ours, name)).bind(None, *node.args, **keywords)
        elif isinstance(node, ast.FunctionDef):
            assert f"self.{name}" in verls_source(ours), f"verl no longer calls {name}, which {owner} overrides"
            theirs = inspect.signature(getattr(ours.__base__, name))
            assert list(theirs.parameters) == [argument.arg for argument in node.args.args]


def test_no_other_file_uses_or_shadows_a_private_name_of_verls():
    found = []
    for path in sorted(set(FOLDER.glob("*.py")) - {FOLDER / "internals.py"}):
        classes = {top.name: top for top in ast.parse(path.read_text()).body if isinstance(top, ast.ClassDef)}
        for owner, name, _ in private_uses(path):
            if owner not in classes:
                is_verls = name not in NOT_VERLS
            elif is_verls := bool(classes[owner].bases):
                ours = getattr(import_module(f"simrl.learn.verl.{path.stem}"), owner)
                is_verls = re.search(rf"(self\.|def ){name}\b", verls_source(ours))
            if is_verls:
                found.append(f"{path.name}: {owner}.{name}")
    assert found == []


@pytest.mark.parametrize(
    ("package", "file", "text", "user"),
    [
        ("verl", "single_controller/ray/base.py", "verl_group", "gpus.py"),
        ("verl", "single_controller/ray/base.py", "WG_PREFIX", "cpu.py"),
        ("verl", "utils/import_utils.py", "is_trl_available", "beside_trl.py"),
        ("verl", "trainer/ppo/v1/trainer_base.py", "is_prompt", "trainer.py"),
        ("transfer_queue", "interface.py", "TransferQueueController", "trainer.py"),
    ],
)
def test_the_undocumented_words_that_we_look_for_are_still_there(package, file, text, user):
    assert text in (FOLDER / user).read_text()
    assert text in (Path(find_spec(package).origin).parent / file).read_text(), f"{user} relies on {text}"
