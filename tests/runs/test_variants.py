import gzip
import json
import re
from base64 import b64decode
from dataclasses import replace

import pytest

from simrl.runs.store import RunStore
from tests.runs.synthetic import SyntheticRun


def write(folder, variant, settings=None, about=None, **others):
    path = SyntheticRun(identity={"variant": variant, **(settings or {})}, **others).write(folder / variant)
    store = RunStore(path)
    store.put_facts(summary=store.facts()["summary"] | (about or {}))
    return path


def test_variants_stand_apart_with_their_fidelity_beside_their_gain(cli, tmp_path):
    def examined(share):
        return {"fidelity": {"unseen": "states", "all": {"exact_match": share}}, "simulation": {"rejected": 0.25}}

    write(tmp_path, "full", about=examined(0.96), simulator="llm", skill=0.8)
    write(tmp_path, "poor", {"world_model.tiny.steps": 5}, examined(0.4), simulator="llm", skill=0.4)
    arms = cli("compare", tmp_path, "--json").json["arms"]
    assert {label: (arm["perturbed"]["mean"], arm["world_model_figures"]["all"]) for label, arm in arms.items()} == {
        "controlled/full": (pytest.approx(0.8), 0.96),
        "controlled/poor": (pytest.approx(0.4), 0.4),
    }
    shown = cli("compare", tmp_path, "--markdown").out
    assert "| controlled/poor | 40.0 | n/a | n/a | n/a | n/a | 25.0 | n/a | +10.0 [" in shown
    assert "What sets poor apart from full: world_model.tiny.steps is 5, not its default." in shown


def test_a_variant_with_other_starting_weights_is_measured_against_its_own_start(cli, tmp_path):
    write(tmp_path, "plain", skill_at_start=0.3, skill=0.8)
    write(tmp_path, "primed", {"policy.tiny.start": "world_model"}, start="others", skill_at_start=0.6, skill=0.9)
    result = cli("compare", tmp_path, "--json").json
    assert "controlled/primed began from a world model's weights" in result["provenance"]
    assert result["variant_starts"]["start/primed"]["perturbed"]["mean"] == pytest.approx(0.6)
    assert {(d["arm"], d["baseline"]): round(d["perturbed"]["mean"], 2) for d in result["differences"]} == {
        ("controlled/plain", "start"): 0.5,
        ("controlled/primed", "start/primed"): 0.3,
        ("controlled/plain", "controlled/primed"): -0.1,
    }


@pytest.mark.slow
def test_the_report_gives_each_variant_a_colour_of_its_own(cli, tmp_path):
    write(tmp_path, "plain")
    write(tmp_path, "primed", start="others")
    assert cli("report", tmp_path, "--out", tmp_path / "page.html").code == 0
    (packed,) = re.findall(r'data-colours="(.*?)"', (tmp_path / "page.html").read_text())
    colours = json.loads(gzip.decompress(b64decode(packed)))
    assert (colours["controlled/plain"], colours["controlled/primed"]) == ("#0072b2", "#e69f00")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"steps": 2}, "train.steps is 2 here"), ({"tasks": 10}, "evaluated on other tasks")],
)
def test_variants_must_still_take_the_same_test_after_the_same_steps(cli, tmp_path, change, cause):
    write(tmp_path, "a")
    write(tmp_path, "b", **change)
    assert cause in cli("compare", tmp_path).err


def test_the_seeds_of_one_variant_must_agree(cli, tmp_path):
    first = SyntheticRun(identity={"variant": "b", "learner.lr": 0.1})
    write(tmp_path, "a")
    first.write(tmp_path)
    replace(first, seed=1, identity={"variant": "b", "learner.lr": 0.2}).write(tmp_path)
    assert "learner.lr is 0.2 here, and 0.1 in" in cli("compare", tmp_path).err
