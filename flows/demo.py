"""The whole service on simulated Morocco, in a home of its own."""

import atexit
import os
import shlex
import signal
import sys
from pathlib import Path

from flows.connect import connecting
from pipeline.analyse.bulletin.page import write_bulletin
from pipeline.analyse.drawing import PlotOptions
from pipeline.analyse.plot import plot_day
from pipeline.analyse.query import query_to_csv
from pipeline.core import days, settings
from pipeline.core.grid import MOROCCO, Grid
from pipeline.core.periods import Period
from pipeline.home.folder import Home
from pipeline.publish import zones
from pipeline.read.instruments import Instrument
from pipeline.read.shapes import ZoneOptions, read_zones
from pipeline.simulator.bucket import SimulatedBucket
from pipeline.simulator.products import SimulatedProducts
from pipeline.simulator.stand_in import StandIn
from pipeline.stores.database import open_database
from pipeline.stores.prefect_server import Access, stop_all
from pipeline.stores.servers import SERVICE, Server

_DAYS = 30
_TOWNS, _TOWN_RADIUS_KM = Path(__file__).with_name("demo_towns.csv"), 25


def run_demo(path: Path, instrument: Instrument, keep_serving: bool) -> None:
    settings.forget_inherited_variables()
    last = days.now().date() - days.ONE_DAY
    first = last - (_DAYS - 1) * days.ONE_DAY
    # A shell starts background jobs with SIGINT ignored.
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, signal.default_int_handler)
    home = Home.open(path, Grid.covering(MOROCCO.bounds, instrument.step_degrees))
    with (
        home.scratch() as folder,
        StandIn(SimulatedProducts(days.midnight(first))).serving() as of_eumetsat,
        SimulatedBucket(folder, home.grid, days.midnight(first)).serving() as of_bucket,
    ):
        os.environ.update(of_eumetsat | of_bucket, NO2FILL_FIRST_POLL_DAYS=str(_DAYS))
        home = Home.open(path)
        with Server(home, SERVICE).as_this_process():
            home.choose_instrument(instrument.name)
            # Exit handlers run last first. So Prefect, which is imported after this, sends its
            # last events while its server is still up.
            atexit.register(stop_all, home)
            with connecting(home, "WARNING") as access:
                from flows.maps import backfill  # noqa: PLC0415
                from flows.prior import build_prior  # noqa: PLC0415
                from flows.run import run_flow  # noqa: PLC0415
                from flows.serve import serve_flows  # noqa: PLC0415
            print(run_flow(build_prior, home, last))
            print(run_flow(backfill, home, first, last))
            _load_towns(home)
            _show(home, Period(first, last), access)
            if keep_serving:
                print("The service keeps polling the stand-in source. Ctrl-C stops it.")
                sys.stdout.flush()
                serve_flows(home, is_embedded=True)
            else:
                print("The servers stop now. Without --exit they stay up, and the UI with them.")


def _load_towns(home: Home) -> None:
    shapes = read_zones(_TOWNS, ZoneOptions(radius_km=_TOWN_RADIUS_KM))
    with open_database(home) as engine:
        zones.add(engine, home, shapes, replace=True, file=_TOWNS.name)


def _show(home: Home, period: Period, access: Access | None) -> None:
    day = period.last
    query = f"select * from no2.at_point(-7.6, 33.6, '{day - 6 * days.ONE_DAY}', '{day}')"  # noqa: S608
    picture, bulletin = home.path / "before-and-after.png", home.path / "bulletin.html"
    print("\nAll of these data are simulated.")
    if access:
        print(f"\nPrefect UI: {access.ui_url}\nLogin:      {access.login}")
    command = f"NO2FILL_HOME={shlex.quote(str(home.path))} {shlex.quote(sys.argv[0])}"
    print(f'\nA week in Casablanca:\n  {command} sql "{query}"\n')
    with open_database(home) as engine, engine.connect() as connection:
        query_to_csv(engine, home, query, sys.stdout)
        plot_day(connection, home, day, picture, PlotOptions())
        write_bulletin(connection, home, period, bulletin, with_provisional=True)
    print(f"\nBefore and after: {picture}\nBulletin:         {bulletin}\n")
