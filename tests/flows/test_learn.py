"""Learning on site, through the real flow, Prefect server and PostGIS."""

from datetime import timedelta

import numpy as np
import pytest

from flows.learn import learn, weekly_learning
from flows.run import run_flow
from models import registry
from pipeline.core import days
from pipeline.core.errors import NothingToLearnError
from pipeline.home import kept_models
from pipeline.home.folder import Home
from pipeline.home.kept_models import read_verdicts
from pipeline.learn.model_list import describe_models
from pipeline.learn.on_site import LearningData, decide, score_candidate
from tests.support.files import DAY, day, netcdf
from tests.support.jobs import ingest, refill
from tests.support.service import command, published, rows
from tests.support.simulated import town_days

pytestmark = pytest.mark.usefixtures("prefect", "small_steps")

TRUTH, SEEN = town_days(46)
SHIPPED = kept_models.model_name(registry.find("history"))


def biased(path):
    """The shipped model, too high by half a spread."""
    network = registry.load_network(registry.find("history"))
    network.head.bias.data[0] += 0.5
    path.write_bytes(registry.serialise(registry.kinds()["history"], network, {}))
    return path


def stocked(home, tmp_path, count=44):
    ingest(home, netcdf(tmp_path / "days.nc", SEEN[:count]))
    return home


def models_of(home):
    return [name for (name,) in rows(home, "select model from no2.days order by day")]


def test_a_clear_winner_makes_the_next_maps_until_it_is_rolled_back(new_home, external, tmp_path):
    poor = biased(tmp_path / "poor.safetensors")
    home = stocked(new_home(settings=f'model = "{poor}"'), tmp_path)
    old = kept_models.current(home)
    learnt = command(home.path, "models", "learn", "--steps", 50, **external)
    assert f"is promoted over {old}" in learnt.stdout
    (verdict,) = read_verdicts(home)
    new = verdict.candidate
    assert list(verdict.scores) == [new, old, "Barnes interpolation"]
    assert (verdict.first_day, verdict.last_day) == (day(30), day(43))
    assert registry.record(kept_models.path_of(home, new))["data"]["last_day"] == str(day(29))

    ingest(home, netcdf(tmp_path / "next.nc", SEEN[44:], day(44)))
    assert models_of(home) == [old] * 44 + [new] * 2
    error = np.abs(published(home, day(45)).no2 - TRUTH[45]).mean()
    listed = command(home.path, "models", "list").stdout
    assert f"{new} (current)\n    Fine-tuned from {old} on the home (TROPOMI), {DAY}" in listed
    assert f"{day(43)}: MAE {verdict.scores[old]['mae']:.4f}" in listed
    assert f"{SHIPPED}\n    Shipped as 'history'" in listed

    command(home.path, "models", "promote", old)
    refill(home, day(45), day(45))
    assert models_of(home)[-2:] == [new, old]
    assert np.abs(published(home, day(45)).no2 - TRUTH[45]).mean() > 1.2 * error


def test_a_bad_candidate_is_refused(home, tmp_path):
    data = LearningData.of(stocked(home, tmp_path))
    candidate = kept_models.keep(home, biased(tmp_path / "bad.safetensors"))
    verdict = decide(data, candidate, score_candidate(data, candidate, lambda *_: None))
    assert verdict.refusal == f"its MSE is not 1% below that of {SHIPPED}"
    assert kept_models.current(home) == SHIPPED
    assert verdict.refusal in command(home.path, "models", "list").stdout


@pytest.mark.parametrize("by_setting", [False, True])
def test_an_operators_choice_during_the_run_is_not_overruled(
    new_home, tmp_path, monkeypatch, by_setting
):
    home = stocked(new_home(settings=f'model = "{biased(tmp_path / "a.safetensors")}"'), tmp_path)
    data, candidate = LearningData.of(home), kept_models.keep(home, registry.find("history"))
    results = score_candidate(data, candidate, lambda *_: None)
    if by_setting:
        monkeypatch.setenv("NO2FILL_MODEL", "paper")
    else:
        kept_models.promote(home, registry.find("paper"))
    assert "another model was chosen" in decide(data, candidate, results).refusal
    assert kept_models.current(Home.open(home.path)).startswith("paper-")


def test_the_weekly_flow_waits_for_enough_days_and_then_for_a_week(new_home, tmp_path, monkeypatch):
    home = new_home(settings="learning_steps = 1")
    assert "needs 42 measured days, and the home has 0" in run_flow(weekly_learning, home)
    assert "the home has 41" in run_flow(weekly_learning, stocked(home, tmp_path, 41))
    assert "is refused" in run_flow(weekly_learning, stocked(home, tmp_path))
    assert "The model stays: a candidate was judged" in run_flow(weekly_learning, home)
    next_week = days.now() + timedelta(days=7)
    monkeypatch.setattr(days, "now", lambda: next_week)
    assert f"no day has been measured since {day(43)}" in run_flow(weekly_learning, home)
    run_flow(weekly_learning, stocked(home, tmp_path, 45))
    assert len(read_verdicts(home)) == 2


def test_no_model_is_judged_on_days_that_it_learnt(home, tmp_path, monkeypatch):
    out = tmp_path / "all.safetensors"
    quick = ("--steps", 1, "--no-hold-out", "--gome2-share", 0)
    command(stocked(home, tmp_path).path, "train", "--out", out, *quick)
    command(home.path, "models", "promote", out)
    with pytest.raises(NothingToLearnError, match="all-.* was trained on some of the latest"):
        run_flow(learn, home)
    monkeypatch.setenv("NO2FILL_MODEL", "paper")
    with pytest.raises(NothingToLearnError, match="cannot be fine-tuned"):
        run_flow(learn, home)


def test_a_promotion_holds_until_the_setting_changes_and_a_bad_one_changes_nothing(home, tmp_path):
    command(home.path, "models", "promote", biased(tmp_path / "mine.safetensors"))
    (tmp_path / "junk.safetensors").write_text("junk")
    for name, cause in (("nobody", "no model 'nobody'"), (tmp_path / "junk.safetensors", "whole")):
        assert cause in command(home.path, "models", "promote", name, expect=1).stderr
    (tmp_path / "mine.safetensors").unlink()
    assert kept_models.current(home).startswith("mine-")
    with (home.path / "no2fill.toml").open("a") as settings:
        settings.write('model = "paper"')
    assert kept_models.current(Home.open(home.path)).startswith("paper-")


def test_every_listed_name_can_be_promoted_and_that_mends_a_damaged_copy(home):
    for name, path in kept_models.shipped().items():
        kept_models.promote(home, kept_models.find(home, name))
        kept_models.path_of(home, name).write_bytes(b"cut")
        assert "not a whole weights file" in describe_models(home)
        kept_models.promote(home, kept_models.find(home, name))
        assert (
            kept_models.path_of(home, kept_models.current(home)).read_bytes() == path.read_bytes()
        )
