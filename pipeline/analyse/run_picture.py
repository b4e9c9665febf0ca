"""The small picture of its newest day that a run shows in Prefect."""

from datetime import date

from pipeline.core import workers
from pipeline.home.folder import Home
from pipeline.stores.database import open_database, snapshot


def draw_png(home: Home, day: date) -> bytes:
    """A worker draws it, since matplotlib is slow to import and a large map takes much memory."""
    with workers.borrowed(from_the_last=True) as worker:
        return worker.call(_draw, home, day)


def _draw(home: Home, day: date) -> bytes:
    from pipeline.analyse.drawing import PlotOptions  # noqa: PLC0415
    from pipeline.analyse.plot import plot_day  # noqa: PLC0415

    with home.scratch() as folder, open_database(home) as engine, snapshot(engine) as connection:
        plot_day(connection, home, day, folder / "day.png", PlotOptions(is_small=True))
        return (folder / "day.png").read_bytes()
