"""Writes a bulletin as one HTML file, with its pictures inside it."""

import base64
import math
from importlib.metadata import version
from io import BytesIO
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from sqlalchemy import Connection

from models import UNIT_MOLECULES_CM2
from pipeline.analyse import differences, episodes
from pipeline.analyse.bulletin.contents import Bulletin
from pipeline.analyse.bulletin.monthly import fingerprint
from pipeline.analyse.drawing import ColourScale, Ground, Panel, PlotOptions
from pipeline.analyse.means import SIGMAS_95, Averaging
from pipeline.analyse.series_plot import draw_series
from pipeline.analyse.zone_series import WHOLE_GRID
from pipeline.core import days
from pipeline.core.files import write_text
from pipeline.core.periods import Period
from pipeline.core.text import as_percent, signed_percent
from pipeline.home.folder import Home
from pipeline.read import instruments

_MOST_SERIES, _MOST_NUMBERED = 4, 12
_LONE_MAP_INCHES, _PAIRED_MAP_INCHES = 6, 4.5
_DPI = 170


def write_bulletin(
    connection: Connection, home: Home, period: Period, path: Path, with_provisional: bool = False
) -> None:
    bulletin = Bulletin.read(connection, home, period, Averaging(with_provisional))
    ground = Ground.of(connection, home.grid, PlotOptions(has_outlines=bulletin.has_zones))
    shown = [row.name for row in (bulletin.ranked or bulletin.unranked)[:_MOST_SERIES]]
    found = bulletin.episodes or []
    shaded = {name: [each.period for each in found if each.zone == name] for name in shown}
    today = days.now().date()
    page = _template().render(
        b=bulletin,
        contents=home.record.contents,
        instrument=instruments.named(home.record.instrument_name),
        grid=home.grid,
        maps=_as_address(_maps(bulletin, ground)),
        series=_as_address(draw_series(bulletin.series, shaded, "Episode")),
        series_names=shown,
        most_numbered=_MOST_NUMBERED,
        years=sorted({day.year for day in bulletin.compared}),
        today=Period(today, today),
        version=version("no2fill"),
        fingerprint=fingerprint(connection, period),
    )
    write_text(path, page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "column": lambda x: f"{x / UNIT_MOLECULES_CM2:z.2f}".replace("-", "\N{MINUS SIGN}"),
        "change": lambda x: signed_percent(x).replace("-", "\N{MINUS SIGN}"),
        "share": as_percent,
        "runs": lambda found: [each.in_words for each in Period.runs_of(found)],
    }
    environment.tests["known"] = math.isfinite
    environment.globals |= {
        "verdicts": differences,
        "episode_rules": episodes,
        "whole_grid": WHOLE_GRID,
    }
    return environment.get_template("page.html")


def _maps(bulletin: Bulletin, ground: Ground) -> Figure:
    panels = [Panel("Mean column", bulletin.mean.no2, ColourScale.of_column(bulletin.mean.no2))]
    if anomaly := bulletin.anomaly:
        is_clear = abs(anomaly.no2) > SIGMAS_95 * anomaly.sigma
        panels.append(Panel("Anomaly", anomaly.no2, ColourScale.of_anomaly(anomaly.no2), is_clear))
    numbered = bulletin.ranked[:_MOST_NUMBERED] if bulletin.has_zones else []
    labels = {row.name: str(rank) for rank, row in enumerate(numbered, 1)}
    inches = _PAIRED_MAP_INCHES if anomaly else _LONE_MAP_INCHES
    return ground.draw(panels, inches, labels, margin_inches=1.3)


def _as_address(figure: Figure) -> str:
    figure.savefig(picture := BytesIO(), format="png", dpi=_DPI, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
