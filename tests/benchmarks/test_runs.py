import json
from pathlib import Path

import pytest

from benchmarks.pictures.command import make_parser, parse
from benchmarks.pictures.runs import percent, run_all


def test_an_interrupted_run_resumes_and_no_other_run_touches_it(tmp_path):
    for identity in ("ours", "other"):
        (folder := tmp_path / f"unfinished-{identity}").mkdir()
        (folder / "first.json").write_text(json.dumps(identity))
        (folder / "first.safetensors").write_text(identity)
    results = run_all({"first": str, "second": str}, tmp_path, "ours")
    assert results == {"first": "ours", "second": str(tmp_path / "unfinished-ours")}
    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert [x.name for x in tmp_path.glob("unfinished-*")] == ["unfinished-other"]

    with pytest.raises(TypeError, match="must be a string"):
        run_all({"first": str, "second": int}, tmp_path, "other")
    assert (tmp_path / "first.safetensors").read_text() == "ours"
    assert (folder / "first.safetensors").read_text() == "other"


@pytest.mark.parametrize(
    ("arguments", "name"),
    [("", "full"), ("--quick", "quick"), ("--data a/pears.zip --validate", "pears-validation")],
)
def test_a_trial_or_other_data_replaces_no_model_of_the_full_run(arguments, name):
    parser = make_parser("leaves", "", Path("leaves.zip"), "class")
    assert parse(parser, "leaves", arguments.split()).out == Path("build/leaves", name)


def test_the_spread_is_the_standard_deviation_of_the_seeds():
    assert (percent([0.5, 0.6, 0.7]), percent([0.5])) == ("60.0 ± 10.0", "50.0")
