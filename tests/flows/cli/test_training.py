"""`train` and `evaluate`, as a user runs them."""

import json
import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest
import shapely
import xarray as xr

from benchmarks.accuracy import Forgetful
from benchmarks.cases import open_case
from models import SHIPPED, registry
from pipeline.fill.filler import Filler
from pipeline.learn.evaluation import Candidate, evaluate, plan_trials
from tests.support.files import DAY, SMALL, dataset, day, geotiff, netcdf, zone_file
from tests.support.jobs import ingest
from tests.support.service import command
from tests.support.simulated import field, town_days

pytestmark = pytest.mark.usefixtures("small_steps")

PAPER = ("--model", "paper", "--masks", "real")


def picture(grid):
    return np.random.default_rng(0).integers(20, 200, (3, *grid.shape), np.uint8)


@pytest.mark.parametrize(
    ("kind", "stage", "also"), [((), "Corrector", ()), (PAPER, "Completor", ("mine.masks.png",))]
)
def test_a_trained_model_fills_and_is_scored_without_a_home(tmp_path, kind, stage, also):
    source = netcdf(tmp_path / "a.nc", [field(seed) for seed in range(22)])
    out, home = tmp_path / "out/mine.safetensors", tmp_path / "home"
    trained = command(home, "train", source, "--out", out, "--last", day(19), "--steps", 2, *kind)
    record = json.loads(trained.stdout)
    assert (record["data"]["first_day"], record["data"]["last_day"]) == (str(DAY), str(day(17)))
    assert record["recipe"]["steps"] == 2
    assert record["recipe"]["gome2_share"] > 0
    assert record["validation"]["later days"]["mae"] > 0
    assert stage in trained.stderr
    assert {x.name for x in out.parent.iterdir()} == {out.name, "mine.json", *also}

    command(home, "fill", source, tmp_path / "b.nc", "--model", out)
    filled = xr.load_dataset(tmp_path / "b.nc")
    assert filled.attrs["model"].startswith("mine-")
    assert filled.no2.notnull().all()

    scoring = ("evaluate", source, "--model", out, "--model", "paper", "--out", tmp_path / "scores")
    table = command(home, *scoring).stdout
    assert f"TROPOMI, {day(19)} to {day(21)}" in table
    assert (tmp_path / "scores/scores.md").read_text() in table
    names = [line.split(" | ")[0][2:7] for line in table.splitlines() if line.startswith("|")]
    assert names[:6] == ["Metho", "---", "mine-", "paper", "GDAL ", "Barne"]
    assert matplotlib.image.imread(tmp_path / "scores/samples.png").std() > 0.1
    assert "was trained on" in command(home, *scoring, "--first", day(17), expect=1).stderr
    assert not home.exists()


def test_with_no_source_they_use_the_homes_days(home, tmp_path):
    fields = [field(seed // 2, gaps=0.7 * (seed % 2)) for seed in range(12)]
    for seed, each in enumerate(fields[1::2]):
        each[:], each[:, 8 * seed : 8 * seed + 40] = field(seed, gaps=0), float("nan")
    ingest(home, netcdf(tmp_path / "a.nc", fields, instrument="GOME-2B"))
    record = json.loads(
        command(home.path, "train", "--out", tmp_path / "a.safetensors", "--steps", 2).stdout
    )
    assert (record["data"]["instrument"], record["recipe"]["gome2_share"]) == ("GOME-2", 0)
    assert "| history-" in command(home.path, "evaluate", "--out", tmp_path).stdout


def test_several_series_on_different_grids_train_one_model(tmp_path):
    east = SMALL.model_copy(update={"west": 20, "rows": 64, "columns": 64})
    paths = [
        netcdf(tmp_path / f"{grid.west}.nc", [field(x, grid.shape) for x in range(12)], grid=grid)
        for grid in (SMALL, east)
    ]
    out = tmp_path / "a.safetensors"
    record = json.loads(command(tmp_path, "train", *paths, "--out", out, "--steps", 1).stdout)
    assert record["validation"]["series 2: later days"]["mae"] > 0
    scoring = ("evaluate", paths[1], "--model", out, "--first", DAY, "--out", tmp_path)
    assert "was trained on" in command(tmp_path, *scoring, expect=1).stderr
    coarse = netcdf(tmp_path / "b.nc", [field()], instrument="GOME-2")
    mixed = command(tmp_path, "train", paths[0], coarse, "--out", out, expect=1)
    assert "train on one kind" in mixed.stderr


def test_the_papers_model_takes_one_prior_for_each_series(tmp_path):
    grids = SMALL, SMALL.model_copy(update={"west": 20, "rows": 64, "columns": 64})
    arguments = [
        "train",
        *PAPER,
        "--steps",
        1,
        "--no-hold-out",
        "--out",
        tmp_path / "a.safetensors",
    ]
    for number, grid in enumerate(grids):
        days = [field(x, grid.shape) for x in range(12)]
        arguments += [netcdf(tmp_path / f"{number}.nc", days, grid=grid)]
        arguments += ["--prior", geotiff(tmp_path / f"{number}.tif", picture(grid), grid)]
    record = json.loads(command(tmp_path, *arguments).stdout)
    assert [x[:5] for x in record["prior"].split("; ")] == ["0.tif", "1.tif"]
    assert "once for each" in command(tmp_path, *arguments[:-2], expect=2).stderr


def test_models_list_shows_what_the_prior_gains_in_the_home(home, tmp_path):
    assert "prior" not in command(home.path, "models", "list").stdout
    command(home.path, "prior", "import", geotiff(tmp_path / "a.tif", picture(SMALL)))
    assert "cannot be scored" in command(home.path, "models", "list").stdout
    ingest(home, netcdf(tmp_path / "a.nc", [field(seed) for seed in range(9)]))
    listed = command(home.path, "models", "list").stdout
    assert "Trained without a prior" in listed
    command(home.path, "evaluate", "--model", "paper", "--first", day(2), "--out", tmp_path)
    given, withheld, *_ = json.loads((tmp_path / "scores.json").read_text())["scores"].values()
    assert given["mae"] != withheld["mae"]
    gain = f"MAE {given['mae']:.4f} with it and {withheld['mae']:.4f} without"
    assert f"The prior on this home, {day(2)} to {day(8)}: {gain}" in listed


def test_evaluate_scores_each_level_a_zone_and_the_best_estimate(tmp_path):
    truth, seen = town_days(8)
    paths = [netcdf(tmp_path / f"{name}.nc", x) for name, x in (("seen", seen), ("truth", truth))]
    zone = zone_file(tmp_path / "a.geojson", {"Town": shapely.box(-9, 32, -7, 34)})
    scoring = ("evaluate", paths[0], "--truth", paths[1], "--out", tmp_path)
    assert "Measured: MAE" in command(tmp_path, *scoring, "--zone", zone).stdout
    written = json.loads((tmp_path / "scores.json").read_text())
    hidden = truth[:, 20:40, 30:50][np.isnan(seen[:, 20:40, 30:50])]
    for name, levels in written["by_level"].items():
        assert sum(x["cells"] for x in levels.values()) == hidden.size
        assert written["scores"][name]["cells"] == hidden.size
        assert levels["4 to 8"]["cells"] == ((hidden >= 4e15) & (hidden < 8e15)).sum()
    assert written["by_level"]["GDAL fillnodata"]["4 to 8"]["bias"] < -1
    assert "neither a file nor" in command(tmp_path, *scoring, "--zone", "Fez", expect=1).stderr


@pytest.mark.parametrize(("kind", "shape"), [((), (59, 140)), ((), (16, 40)), (PAPER, (59, 140))])
def test_a_grid_narrower_than_a_tile_can_train(tmp_path, kind, shape):
    grid = SMALL.model_copy(update={"rows": shape[0], "columns": shape[1]})
    days = dataset([field(seed, shape) for seed in range(14)], grid=grid)
    days.assign(no2_sigma=days.no2.copy(data=abs(days.no2) / 4)).to_netcdf(
        source := tmp_path / "a.nc"
    )
    prior = geotiff(tmp_path / "a.tif", np.full((3, *shape), 99, "u1"), grid)
    training = ("--out", tmp_path / "a.safetensors", "--steps", 2, "--prior", prior, *kind)
    record = json.loads(command(tmp_path, "train", source, *training).stdout)
    assert record["data"]["grid"]["rows"] == shape[0]
    assert 0 < record["validation"]["unseen ground"]["mae"] < 2


def test_too_few_days_are_refused(tmp_path):
    source = netcdf(tmp_path / "a.nc", [field()])
    refused = command(tmp_path, "train", source, "--out", tmp_path / "a.safetensors", expect=1)
    assert "10 measured days or more, and has 1" in refused.stderr


def test_the_papers_options_are_refused_for_the_other_model(tmp_path):
    assert "needs --model paper" in command(tmp_path, "train", "--masks", "real", expect=2).stderr
    from_paper = command(tmp_path, "train", "--model", "paper", "--from", "history", expect=2)
    assert "--from needs --model history" in from_paper.stderr


def test_a_model_that_goes_on_from_another_remembers_what_both_learnt(tmp_path):
    source, out = (
        netcdf(tmp_path / "a.nc", [field(x) for x in range(12)]),
        tmp_path / "b.safetensors",
    )
    command(tmp_path, "train", source, "--from", "history", "--steps", 1, "--out", out)
    own, *inherited = registry.training_data(out)
    assert (own["name"], inherited) == ("a.nc", registry.training_data(registry.find("history")))
    before, after = (registry.load_network(x).stem.weight for x in (registry.find("history"), out))
    assert 0 < (after - before).abs().max() < 1e-3


def test_with_no_history_the_interval_still_holds_polluted_cells(shared):
    with open_case(shared / "accuracy/north-morocco-gome2") as (daily, truth):
        young = Candidate(
            "young", Filler(Forgetful(registry.load(registry.find("history")), 0), None)
        )
        results = evaluate([young], plan_trials(daily, [young], truth=truth), lambda *_: None)
    assert results.scores["young"]["within_90_polluted"] >= 0.8
    assert round(results.scores["young"]["within_90"], 2) <= 0.97


@pytest.mark.parametrize(
    ("case", "most", "barnes"),
    [
        ("tropomi", (0.202, 0.148, 0.781, -0.9), (0.217, 0.164)),
        ("gome2-sampled", (0.287, 0.315, 0.924, -0.5), (0.312, 0.350)),
    ],
)
def test_fill_meets_its_targets_and_evaluate_agrees(shared, tmp_path, case, most, barnes):
    folder, filled = shared / "accuracy" / case, tmp_path / "filled.nc"
    command(tmp_path, "fill", folder / "input.nc", filled, "--prior", folder / "prior.tif")
    scorer = [sys.executable, shared / "accuracy/score.py", folder, filled]
    reference = json.loads(subprocess.run(scorer, check=True, capture_output=True).stdout)
    for figure, limit in zip(("mae", "mse", "mae_polluted", "nll"), most, strict=True):
        assert reference[figure] < limit, figure
    assert abs(reference["bias"]) <= 0.04
    assert 0.87 <= reference["within_90"] <= 0.93
    assert reference["within_90_where_high"] >= 0.82

    truth = ("--truth", folder / "truth.nc")
    command(tmp_path, "evaluate", folder / "input.nc", *truth, "--out", tmp_path)
    shipped, _, ours = json.loads((tmp_path / "scores.json").read_text())["scores"].values()
    listed, _ = json.loads((SHIPPED / "scores.json").read_text()).values()
    for figure in ("cells", "mae", "mse", "bias", "within_90"):
        assert shipped[figure] == pytest.approx(reference[figure], abs=2e-4)
        assert listed[f"the {case} case"][figure] == pytest.approx(reference[figure], abs=2e-4)
    assert (ours["mae"], ours["mse"]) == pytest.approx(barnes, rel=0.03)
