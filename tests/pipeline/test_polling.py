import re

import pytest

from flows.report import IncompleteError
from pipeline.core.errors import AccountError, HomeError, No2fillError, UnavailableError
from pipeline.simulator.stand_in import DOWNLOAD, SEARCH, Reply
from tests.support.faulty_store import product_id
from tests.support.files import DAY, SMALL, day, passes
from tests.support.jobs import backfill, poll
from tests.support.service import published, rows

pytestmark = pytest.mark.usefixtures("lasting_workers")


def products(first, last):
    return [product_id(each) for n in range(first, last + 1) for each in passes(day(n), SMALL)]


def searched_from(stand_in):
    return min(x.query["dtstart"] for x in stand_in.requests if "bbox" in x.query)[:10]


def provisional(home):
    return [when for (when,) in rows(home, "select day from no2.days where provisional order by 1")]


def test_the_first_poll_takes_everything_and_later_ones_resume(home, stand_in, set_day):
    set_day(11)
    poll(home)
    assert stand_in.downloads == products(0, 11)
    assert provisional(home) == [day(8), day(9), day(10), day(11)]
    set_day(11)
    assert "No map changed" in poll(home)
    assert stand_in.downloads == []
    set_day(18)
    poll(home)
    assert searched_from(stand_in) == str(day(8))
    assert stand_in.downloads == products(12, 18)
    assert provisional(home)[0] == day(15)
    assert rows(home, "table no2.revisions") == []


def test_a_late_granule_refreshes_its_provisional_day(home, stand_in, set_day):
    late = passes(DAY, SMALL)[1]
    stand_in.products.withheld.add(late)
    set_day(1)
    poll(home)
    before = published(home, DAY)
    stand_in.products.withheld.clear()
    set_day(2)
    poll(home)
    assert stand_in.downloads == [product_id(late), *products(2, 2)]
    assert (published(home, DAY).no2 != before.no2).any()
    assert rows(home, "table no2.revisions") == []


def test_a_failed_download_is_tried_again_past_the_look_back(home, stand_in, set_day):
    stand_in.fail(products(0, 0)[0], lambda _: Reply.json({}, 404), times=1)
    set_day(11)
    with pytest.raises(IncompleteError, match=f"could not get {DAY}: a granule is missing"):
        poll(home)
    assert stand_in.downloads == products(0, 11)
    assert provisional(home)[0] == DAY
    set_day(11)
    poll(home)
    assert stand_in.downloads == products(0, 0)[:1]
    assert provisional(home)[0] == day(8)
    assert rows(home, "table no2.revisions") == []


def test_a_failed_search_is_not_counted_as_done(home, stand_in, set_day):
    set_day(0)
    poll(home)
    set_day(9)
    stand_in.fail(SEARCH, lambda _: Reply(429, b""), times=1)
    with pytest.raises(UnavailableError):
        poll(home)
    assert provisional(home) == [DAY]
    poll(home)
    assert stand_in.downloads == products(1, 9)


def test_backfill_names_the_days_that_it_could_not_get(home, stand_in):
    stand_in.products.withheld.update(passes(day(1)))
    with pytest.raises(IncompleteError) as caught:
        backfill(home, day(-2), day(2))
    expired, absent = sorted(str(caught.value).splitlines())
    assert re.search("2025-05-30 to 2025-05-31: .*60 days.*ingest gridded files", expired)
    assert re.search("2025-06-02: .*lists no granule over the grid; try again", absent)
    assert rows(home, "select day from no2.days order by 1") == [(DAY,), (day(2),)]


def test_backfill_keeps_to_its_days_and_fetches_once(home, stand_in):
    assert "already has" not in backfill(home, day(1), day(1))
    assert f"already has all that is listed for {day(1)}" in backfill(home, day(1), day(1))
    assert stand_in.downloads == products(1, 1)


def test_backfill_of_today_or_the_future_says_so(home, stand_in, set_day):
    set_day(1)
    stand_in.products.withheld.update(passes(day(1)))
    with pytest.raises(
        No2fillError, match=f"^{day(2)} is in the future; choose days up to {day(1)}$"
    ):
        backfill(home, day(2), day(3))
    with pytest.raises(IncompleteError) as caught:
        backfill(home, DAY, day(2))
    today, future = sorted(str(caught.value).splitlines())
    assert re.search(f"{day(1)}: .*no granule of today yet; try again later", today)
    assert f"{day(2)}: that is in the future" in future
    assert "1 day(s) published" in caught.value.summary


def test_an_outage_ends_the_downloads_early(home, stand_in, set_day):
    stand_in.fail(DOWNLOAD, lambda _: Reply(429, b""))
    with pytest.raises(IncompleteError, match="2025-06-01 to 2025-06-03: .*HTTP 429"):
        backfill(home, DAY, day(2))
    assert len(stand_in.downloads) == 3


def test_a_refused_download_is_kept_and_its_replacement_fetched(home, stand_in):
    broken = passes(DAY, SMALL)[0]
    stand_in.products.replaced[broken] = b"BUFR and so on"
    for _ in range(2):
        with pytest.raises(IncompleteError, match=f"(?s)it is BUFR.*could not get {DAY}"):
            backfill(home, DAY, DAY)
    assert [path.read_bytes() for path in home.path.glob("refused/*/*")] == [b"BUFR and so on"]
    stand_in.products.replaced.clear()
    assert "1 new" in backfill(home, DAY, DAY)


def test_an_unaccepted_licence_stops_the_run(home, stand_in):
    stand_in.fail(DOWNLOAD, lambda _: Reply.json({}, 403))
    with pytest.raises(AccountError, match="licence"):
        backfill(home, DAY, day(2))
    assert len(stand_in.downloads) == 3


def test_a_day_that_cannot_be_made_stops_no_download(home, stand_in, set_day):
    set_day(0)
    poll(home)
    next(home.path.glob("inputs/*/*/*")).unlink()
    rows(home, "insert into no2.pending values (:day, '{test}')", day=DAY)
    set_day(14)
    with pytest.raises(HomeError, match="is unusable"):
        poll(home)
    assert stand_in.downloads == products(1, 14)
    assert len([*home.path.glob("inputs/*/*.json")]) == len(products(0, 14))


@pytest.mark.parametrize("code", [403, 404])
def test_polls_give_up_on_a_granule_that_stays_missing(home, stand_in, set_day, code):
    lost = products(0, 0)[0]
    stand_in.fail(lost, lambda _: Reply.json({}, code))
    for offset in (3, 5):
        set_day(offset)
        with pytest.raises(IncompleteError, match=f"HTTP {code}") as caught:
            poll(home)
        assert "gave up" not in str(caught.value)
        assert provisional(home)[0] == DAY
    set_day(6)
    with pytest.raises(IncompleteError, match=f"{DAY}: .*gave up on it after 3 days"):
        poll(home)
    assert provisional(home)[0] == day(3)
    assert rows(home, "select name from no2.granules where reason ~ 'gave up'") == [(lost,)]
    set_day(6)
    poll(home)
    assert stand_in.downloads == []

    stand_in.faults.clear()
    assert "1 new" in backfill(home, DAY, DAY)


@pytest.mark.parametrize("code", [404, 429])
def test_polls_never_give_up_while_nothing_arrives(home, stand_in, set_day, code):
    stand_in.fail(DOWNLOAD, lambda reply: reply, times=1)
    stand_in.fail(DOWNLOAD, lambda _: Reply(code, b""))
    for offset in (0, 4):
        set_day(offset)
        with pytest.raises(IncompleteError) as caught:
            poll(home)
        assert "gave up" not in str(caught.value)
    stand_in.faults.clear()
    set_day(4)
    poll(home)
    assert stand_in.downloads == products(0, 4)[1:]
