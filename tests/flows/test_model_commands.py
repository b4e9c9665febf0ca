"""`train` and `evaluate`, as a user runs them."""

import json
import subprocess
import sys

import matplotlib.image
import pytest
import xarray as xr

from tests.support.files import DAY, day, field, netcdf
from tests.support.ingesting import ingest
from tests.support.service import command

QUICK = ("--steps", 2, "--masks", "real")


def test_a_trained_model_fills_and_is_scored_without_a_home(tmp_path):
    source = netcdf(tmp_path / "a.nc", [field(seed) for seed in range(22)])
    out, home = tmp_path / "out/mine.safetensors", tmp_path / "home"
    trained = command(home, "train", source, "--out", out, "--last", day(19), *QUICK)
    record = json.loads(trained.stdout)
    assert (record["data"]["first_day"], record["data"]["last_day"]) == (str(DAY), str(day(17)))
    assert (record["recipe"]["steps"], record["recipe"]["gome2_share"]) == (2, 0.33)
    assert "Completor" in trained.stderr
    assert {x.name for x in out.parent.iterdir()} == {out.name, "mine.json", "mine.masks.png"}

    command(home, "fill", source, tmp_path / "b.nc", "--model", out)
    filled = xr.load_dataset(tmp_path / "b.nc")
    assert filled.attrs["model"].startswith("mine-")
    assert filled.no2.notnull().all()

    scoring = ("evaluate", source, "--model", out, "--model", "paper", "--out", tmp_path / "scores")
    table = command(home, *scoring).stdout
    assert f"TROPOMI, {day(19)} to {day(21)}" in table
    assert (tmp_path / "scores/scores.md").read_text() in table
    names = [line.split(" | ")[0][2:7] for line in table.splitlines() if line.startswith("|")]
    assert names[2:] == ["mine-", "paper", "GDAL ", "Barne"]
    assert matplotlib.image.imread(tmp_path / "scores/samples.png").std() > 0.1
    assert "was trained on" in command(home, *scoring, "--first", day(17), expect=1).stderr
    assert not home.exists()


def test_with_no_source_they_use_the_homes_days(home, prefect, tmp_path):
    fields = [field(seed // 2, gaps=0.7 * (seed % 2)) for seed in range(12)]
    for seed, each in enumerate(fields[1::2]):
        each[:], each[:, 8 * seed : 8 * seed + 40] = field(seed, gaps=0), float("nan")
    ingest(home, netcdf(tmp_path / "a.nc", fields, instrument="GOME-2B"))
    record = json.loads(
        command(home.path, "train", "--out", tmp_path / "a.safetensors", *QUICK).stdout
    )
    assert (record["data"]["instrument"], record["recipe"]["gome2_share"]) == ("GOME-2", 0)
    assert "| paper-" in command(home.path, "evaluate", "--out", tmp_path).stdout


@pytest.mark.parametrize(
    ("case", "barnes"), [("tropomi", (0.217, 0.164)), ("gome2-sampled", (0.312, 0.350))]
)
def test_evaluate_agrees_with_fill_and_the_reference_scores(shared, tmp_path, case, barnes):
    folder, filled = shared / "accuracy" / case, tmp_path / "filled.nc"
    given = (folder / "input.nc", "--prior", folder / "prior.tif")
    command(tmp_path, "evaluate", *given, "--truth", folder / "truth.nc", "--out", tmp_path)
    command(tmp_path, "fill", given[0], filled, *given[1:])
    scorer = [sys.executable, shared / "accuracy/score.py", folder, filled]
    reference = json.loads(subprocess.run(scorer, check=True, capture_output=True).stdout)
    shipped, _, gdal, ours = json.loads((tmp_path / "scores.json").read_text())["scores"].values()
    for figure in ("cells", "mae", "mse", "bias", "within_90"):
        assert shipped[figure] == pytest.approx(reference[figure], abs=2e-4)
    assert shipped["mae"] < gdal["mae"]
    assert shipped["mse"] < gdal["mse"]
    assert (ours["mae"], ours["mse"]) == pytest.approx(barnes, rel=0.03)
