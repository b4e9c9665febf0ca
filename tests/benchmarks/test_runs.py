import json
from functools import partial

import pytest

from benchmarks.pictures.runs import percent, run_all


def test_an_interrupted_comparison_resumes_only_with_its_own_results(tmp_path):
    def run(identity, **texts):
        return run_all({x: partial(int, text) for x, text in texts.items()}, tmp_path, identity)

    for identity, expected in (("a1", 1), ("b2", 5)):
        (tmp_path / "unfinished-a1").mkdir(exist_ok=True)
        (tmp_path / "unfinished-a1/first.json").write_text("1")
        assert run(identity, first="5", second="2") == {"first": expected, "second": 2}
        assert [x.name for x in tmp_path.iterdir()] == ["results.json"]
        assert json.loads((tmp_path / "results.json").read_text())["first"] == expected
    with pytest.raises(ValueError, match="invalid literal"):
        run("a1", first="?")


def test_the_spread_is_the_standard_deviation_of_the_seeds():
    assert (percent([0.5, 0.6, 0.7]), percent([0.5])) == ("60.0 ± 10.0", "50.0")
