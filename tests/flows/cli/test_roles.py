"""`check`, `status`, `zones` and `layers`, as a user runs them."""

import json
import re
import shutil

import shapely

from models import registry
from pipeline.core import days
from pipeline.core.grid import MOROCCO
from pipeline.simulator.stand_in import Reply
from tests.support.files import DAY, granules, netcdf
from tests.support.jobs import ingest
from tests.support.service import command, rows
from tests.support.simulated import field


def states(result):
    return [(line[6:21].strip(), line[:6].strip()) for line in result.stdout.splitlines()]


def test_check_tries_everything_and_ingests_nothing(new_home, stand_in, inbox, external):
    home = new_home(MOROCCO, f'alert_block = "{inbox.block}"')
    stand_in.products.clock = days.now
    result = command(home.path, "check", **external)
    passed = [topic for topic, state in states(result) if state == "ok"]
    assert {"credentials", "database", "disk", "device", "alert", "time", "corners"} <= {*passed}
    assert passed.count("licence") == 3
    assert inbox.subjects() == ["no2fill test alert"]
    assert rows(home, "select count(*) from no2.granules") == [(0,)]
    assert not any(
        x in result.stdout + result.stderr for x in (stand_in.portal.password, inbox.secret)
    )

    stand_in.fail("HRSEVIRI/products", lambda _: Reply.json({}, 403))
    inbox.status = 404
    result = command(home.path, "check", expect=1, **external)
    assert [topic for topic, state in states(result) if state == "FAIL"] == ["licence", "alert"]
    assert "licence for EO:EUM:DAT:MSG:HRSEVIRI may not be accepted" in result.stdout


def test_check_examines_a_file_with_no_account(home, external, tmp_path):
    result = command(home.path, "check", granules(tmp_path)[0], **external)
    assert ("values", "ok") in states(result)
    result = command(
        home.path, "check", netcdf(tmp_path / "a.nc", [50 * field()]), expect=1, **external
    )
    assert ("values", "FAIL") in states(result)


def test_check_fails_a_file_of_another_instrument(home, external, tmp_path):
    ingest(home, netcdf(tmp_path / "a.nc", [field()], instrument="OMI"))
    for path in (netcdf(tmp_path / "b.nc", [field()]), granules(tmp_path)[0]):
        assert (
            "this home holds OMI" in command(home.path, "check", path, expect=1, **external).stdout
        )


def test_the_stale_message_says_how_to_switch_it_off(home, tmp_path):
    ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    (advice,) = re.findall(
        "set (.*) in no2fill.toml", command(home.path, "status", expect=1).stdout
    )
    with (home.path / "no2fill.toml").open("a") as file:
        file.write(advice)
    assert command(home.path, "status").stdout.startswith("Healthy.")


def test_control_codes_in_names_reach_the_terminal_as_text(home, tmp_path):
    weights = shutil.copy(registry.find("history"), tmp_path / "a\x1b[2J\x07\nb.safetensors")
    for arguments, expect in (
        (("models", "promote", weights), 0),
        (("models", "list"), 0),
        (("status",), 1),
        (("fill", weights, tmp_path / "a.nc"), 1),
    ):
        result = command(home.path, *arguments, expect=expect)
        assert "a?[2J??b" in result.stdout + result.stderr
        assert not {"\x1b", "\x07"} & set(result.stdout + result.stderr)
    assert (
        command(home.path, "export", DAY, tmp_path / "\x1b.png", expect=2).stderr.count("\\x1b")
        == 1
    )


def test_status_is_a_health_check_that_keeps_its_secrets(new_home, tmp_path):
    home, yesterday = new_home(MOROCCO), days.now().date() - days.ONE_DAY
    assert command(home.path, "status", expect=1).stdout.startswith("Stale.")
    ingest(home, *granules(tmp_path / "in", yesterday, MOROCCO))
    url = command(home.path, "status", "--reader-url").stdout
    shown, found = (
        command(home.path, "status").stdout,
        command(home.path, "status", "--json").stdout,
    )
    assert shown.startswith("Healthy.")
    assert f"Metop-C       newest granule {yesterday} (yesterday)" in shown
    assert json.loads(found)["holdings"]["satellites"]["Metop-B"]["map_day"] == str(yesterday)
    assert home.password("reader") in url
    assert home.password("reader") not in shown + found
    assert "no home at" in command(tmp_path / "typo", "status", expect=1).stderr


def test_zones_and_layers_follow_an_ingest(home, tmp_path):
    boxes = {"Fès": (-6, 33, -4, 35), "Paris": (2, 48, 3, 49)}
    features = [
        {
            "type": "Feature",
            "properties": {"name": x},
            "geometry": shapely.box(*y).__geo_interface__,
        }
        for x, y in boxes.items()
    ]
    (path := tmp_path / "a.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    result = command(home.path, "zones", "load", path, expect=1)
    assert "1 zone(s) loaded: Fès" in result.stdout
    assert "off the grid: Paris" in result.stderr
    assert command(home.path, "layers", "add", "2025-06").stdout == "no2.mean_2025_06\n"
    command(home.path, "layers", "add", "June", expect=2)
    ingest(home, netcdf(tmp_path / "a.nc", [field()]))
    query = """-- As saved in a file.
        select name, l.first_day, m.first_day
        from no2.zone_days, no2.latest_map l, no2.mean_2025_06 m where no2 > 0
    """
    assert command(home.path, "sql", query).stdout.splitlines()[1:] == [f"Fès,{DAY},{DAY}"]
    command(home.path, "zones", "remove", "--file", path)
    assert rows(home, "table no2.zone_days") == []
