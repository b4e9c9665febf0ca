import html
import math
import re
import shutil
from dataclasses import replace
from datetime import date

import pytest
import shapely
from playwright.sync_api import sync_playwright

from pipeline.analyse.bulletin import monthly
from pipeline.analyse.bulletin.baseline import choose_baseline
from pipeline.analyse.bulletin.contents import Bulletin, ZoneRow
from pipeline.core.periods import Period
from pipeline.publish import zones
from pipeline.stores.database import snapshot
from pipeline.sync import open_stores
from tests.support.archive import CITY, DAYS, EDGE, GRID, HOSTILE, TOWN, ZONES, maps_of, store
from tests.support.publishing import put
from tests.support.service import command, rows


def sections(home, folder, *arguments):
    """Writes a bulletin, and gives the text of each of its sections."""
    command(home.path, "report", *arguments, folder / "out.html")
    found = re.findall(
        r'(?s)<section id="(\w+)">(.*?)</section>', (folder / "out.html").read_text()
    )
    bare = {x: re.sub(r"</t[dh]>", " ", y) for x, y in found}
    return {x: " ".join(html.unescape(re.sub("<.*?>", "", y)).split()) for x, y in bare.items()}


@pytest.fixture(scope="module")
def october(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("october")
    return sections(archive, folder, "2019-10") | {"path": folder / "out.html"}


def test_the_findings_are_those_that_were_put_in(october, archive):
    query = "select no2 from no2.zone_means('2019-10-01', '2019-10-31') where name = :name"
    ((no2,),) = rows(archive, query, name=CITY)
    findings = october["findings"]
    assert f"{CITY} had the highest mean column, {no2 / 1e15:.2f}" in findings
    assert f"another year (October 2018), the column was higher in {TOWN} (+1" in findings
    assert "not significant in 2 other zones. Weather is not removed" in findings
    assert f"was measured, in {CITY} from 8 to 10 October 2019" in findings
    assert "The model suggests 1 more" in findings
    assert "30 of the period's 31 days" in findings
    assert "On those days the satellite measured 80% of the map" in findings


def test_a_zone_that_is_mostly_off_the_grid_is_not_ranked(october):
    ranked, unranked = october["zones"].split("Not ranked")
    assert re.search(f"1 {CITY} .* 2 {TOWN} .* 3 {re.escape(HOSTILE)} ", ranked)
    assert f"{EDGE} 20% of it is on the map" in unranked
    assert EDGE not in ranked + october["findings"]


def test_episodes_are_marked_as_measured_or_filled(october):
    listed = re.findall(r"(\S+) (\d+ to \d+) October 2019 \S+ \S+ . (\w+)", october["episodes"])
    assert listed == [(CITY.split()[-1], "8 to 10", "measured"), (TOWN, "15 to 16", "filled")]


def test_the_source_and_its_limits_are_stated(october):
    for words in ("TROPOMI", "Copernicus Sentinel data (2018, 2019)", "not the concentration"):
        assert words in october["about"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_it_needs_no_network_keeps_names_as_text_and_fits_a4(october):
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        # This is the width of A4 between the margins.
        page, events = browser.new_page(viewport={"width": 680, "height": 900}), []
        for name in ("request", "dialog", "console"):
            page.on(name, lambda event: events.append(getattr(event, "url", event)))
        page.emulate_media(media="print")
        page.goto(address := october["path"].as_uri())
        assert events == [address]
        assert page.evaluate("[...document.images].map(x => x.naturalWidth > 1000)") == [True] * 2
        assert page.evaluate("document.documentElement.scrollWidth") == 680
        names = page.locator("#zones bdi")
        assert names.all_text_contents() == [CITY, TOWN, HOSTILE, EDGE]
        assert names.evaluate_all("x => x.map(y => y.matches(':dir(rtl)'))") == [1, 0, 0, 0]
        pdf = page.pdf(prefer_css_page_size=True)
    sizes = re.findall(rb"/MediaBox \[0 0 (\d+)\S* (\d+)", pdf)
    assert sizes in ([(b"594", b"841")] * count for count in (2, 3))


def test_provisional_days_are_named_and_a_year_works(archive, tmp_path):
    year = sections(archive, tmp_path, "2019")
    assert "28 to 30 November 2019: late data may still change" in year["about"]
    assert "left out of every figure" in year["about"]
    assert "the months before (October to December 2018)" in year["findings"]
    assert "the change of season are not removed" in year["findings"]


def test_a_few_days_and_no_zones_claim_little(new_home, tmp_path):
    with open_stores(new_home(GRID).path) as stores:
        page = sections(store(stores, DAYS[:2], {}), tmp_path, "2018-08")
    assert "The mean column over the whole map was" in page["findings"]
    assert "no change is given" in page["findings"]
    assert "too few maps to tell which days were unusually high" in page["findings"]
    assert "nan" not in " ".join(page.values()).split()


def test_among_a_hundred_like_zones_none_is_called_the_highest(new_home, tmp_path):
    shapes = {f"Zone {n}": shapely.Point(-7.9 + n / 55, 33.9).buffer(0.08) for n in range(100)}
    with open_stores(new_home(GRID).path) as stores:
        page = sections(store(stores, DAYS[:45], shapes), tmp_path, "2018-09")
    assert "No zone was clearly the highest" in page["findings"]
    assert set(re.findall(r"Zone \d+", page["zones"])) == set(shapes)


@pytest.mark.parametrize(
    ("intervals", "leaders"),
    [
        ([(5, 6), (3, 4), (1, 2)], "0"),
        ([(5, 6), (4, 5.5), (1, 2)], "01"),
        ([(5, 6), (4, 4.5), (1, 7)], "02"),
        ([(5, 6), (math.nan, math.nan)], "01"),
        ([(math.nan, math.nan), (1, 2)], "01"),
    ],
)
def test_a_zone_leads_alone_only_if_its_interval_clears_all_others(intervals, leaders):
    listed = [ZoneRow(str(n), 9 - n, *ends, 1, 1) for n, ends in enumerate(intervals)]
    bulletin = replace(Bulletin(*[None] * len(Bulletin.__match_args__)), rows=listed)
    assert "".join(row.name for row in bulletin.leaders) == leaders


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [([0.04], False), ([0.04, 0.5, 0.5], True), ([0.001, 0.5, 0.5], False), ([0.04] * 3, False)],
)
def test_only_few_and_weak_changes_are_put_down_to_chance(p_values, expected):
    listed = [ZoneRow("", 1, 1, 1, 1, 1, p_value=each) for each in p_values]
    bulletin = replace(Bulletin(*[None] * len(Bulletin.__match_args__)), rows=listed)
    assert bulletin.changes_may_be_chance == expected


@pytest.mark.parametrize(
    ("period", "held", "expected"),
    [
        ("2019-10", "2018..2020", "2018-10 2020-10"),
        ("2019-02", "2019..2020", "2020-02"),
        ("2019-10", "2010..2019", "2014-10 2015-10 2016-10 2017-10 2018-10"),
        ("2019-10", "2018-10-20..2019", "2019-07-01..2019-09-30"),
        ("2019-10", "2019-09-10..2019", "2019-09-10..2019-09-30"),
        ("2019-10", "2019-09-25..2019", ""),
        ("2019", "2018..2019-06", "2018-01-01..2018-06-30"),
        ("2019", "2018..2019-01 2019-11", "2018-01 2018-11"),
        ("2019-06", "2019-03-01..2019-03-14 2019-06", "2019-03-01..2019-03-14"),
        ("2019-10", "2018..2019-10-29", "2018-10"),
        ("2018..2019", "2015..2019", "2016-01-01..2017-12-31"),
    ],
)
def test_the_baseline_is_the_same_season_or_else_the_months_before(period, held, expected):
    baseline = choose_baseline(
        Period.parse(period), {day for each in held.split() for day in Period.parse(each).days}
    )
    assert " ".join(map(str, baseline.periods if baseline else ())) == expected


def test_a_months_bulletin_is_due_when_it_is_final_and_again_when_it_changes(new_home, monkeypatch):
    def due():
        with snapshot(stores.engine) as connection:
            monthly.set_aside_withdrawn(connection, home)
            found = monthly.due_months(connection, home)
            return [monthly.write_month(connection, home, each).stem for each in found]

    def write_only_the_head(connection, _, period, path):
        head = f'<meta name="fingerprint" content="{monthly.fingerprint(connection, period)}">'
        path.parent.mkdir(exist_ok=True)
        path.write_text(head)

    monkeypatch.setattr("pipeline.analyse.bulletin.page.write_bulletin", write_only_the_head)
    with open_stores(new_home(GRID).path) as stores:
        home = store(stores, [*DAYS[:2], *DAYS[-5:]], {})
        assert (due(), due()) == (["2018-08"], [])
        put(stores, DAYS[0], maps_of(date(2019, 1, 1)))
        assert due() == ["2018-08"]
        zones.add(stores.engine, home, {TOWN: ZONES[TOWN].wkb}, replace=False)
        assert due() == ["2018-08"]
        rows(home, "delete from no2.days where day < '2019-01-01' returning day")
        assert due() == []
    assert [path.name for path in (home.path / "bulletins").iterdir()] == ["superseded"]
    assert len(list(home.path.glob("bulletins/superseded/2018-08.*.html"))) == 3
