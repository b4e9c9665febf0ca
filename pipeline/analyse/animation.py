"""Animates a period's days as a GIF.

matplotlib draws the axes once. Each frame is then painted straight into the GIF's palette, which
is many times quicker than drawing it, and gives a value the same colour on every day.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from sqlalchemy import Connection

from models.interface import Floats
from pipeline.analyse.drawing import ColourScale, Ground, Panel, PlotOptions, subject
from pipeline.core.errors import No2fillError
from pipeline.core.files import replacing
from pipeline.core.grid import Indices
from pipeline.core.periods import Period
from pipeline.home.folder import Home
from pipeline.publish.maps import read_day, required_days

# The GIF library holds every frame in memory.
MOST_FRAMES = 1100

_INCHES, _MOST_CELLS_ACROSS = 6.4, 640
_FRAME_MILLISECONDS = 300
# The palette holds the scale's colours, the same again in the shade of the hatching, and greys.
_LEVELS, _GREYS = 112, 32
_WHITE, _NO_DATA = 2 * _LEVELS + _GREYS - 1, 2 * _LEVELS + 22
_HATCH_SHADE, _HATCH_PIXELS = 0.6, 5
_CAPTION_PIXELS = 15
_SAMPLED_CELLS = 2_000_000


@dataclass(frozen=True)
class _Day:
    caption: str
    no2: Floats
    is_filled: NDArray[np.bool_]


def animate(
    connection: Connection, home: Home, period: Period, path: Path, options: PlotOptions
) -> None:
    """Each day from the first map to the last has a frame, which is grey if it has no map."""
    mapped = required_days(connection, period)
    shown, ground = Period(mapped[0], mapped[-1]), Ground.of(connection, home.grid, options)
    if shown.length > MOST_FRAMES:
        raise No2fillError(
            f"an animation has at most {MOST_FRAMES} days; {shown} has {shown.length}"
        )
    # A grid may have more cells than the picture has pixels.
    rows, columns = (np.unique(_spread(size, _MOST_CELLS_ACROSS)) for size in ground.grid.shape)
    cells, has_map = np.ix_(rows, columns), set(mapped)

    def read(day: date) -> _Day:
        if day not in has_map:
            empty = np.full((len(rows), len(columns)), np.nan, np.float32)
            return _Day(f"{day}: no measurement", empty, np.isfinite(empty))
        published = read_day(connection, home.grid, day, with_best=False)
        no2, observed = published.maps.no2[ground.window], published.maps.observed[ground.window]
        caption = f"{day}{' (provisional)' * published.provisional}: {observed.mean():.0%} measured"
        return _Day(f"{caption}; hatched cells are filled", no2[cells], ~observed[cells])

    frames = [read(day) for day in shown.days]
    every = len(frames) * frames[0].no2.size // _SAMPLED_CELLS + 1
    sample = np.concatenate([x.no2.ravel()[n % every :: every] for n, x in enumerate(frames)])
    scale = ColourScale.of_column(sample, options.limits)
    figure = ground.draw([Panel(" ", np.zeros(ground.grid.shape, np.float32), scale)], _INCHES)
    figure.suptitle(subject(home), parse_math=False)
    pictures = _Backdrop.of(figure, scale).painted(frames)
    with replacing(path) as partial:
        timing = {"duration": _FRAME_MILLISECONDS, "loop": 0, "optimize": False}
        next(pictures).save(partial, "GIF", save_all=True, append_images=pictures, **timing)


def _spread(cells: int, pixels: int) -> Indices:
    """Gives the cell under the middle of each pixel."""
    return ((np.arange(pixels) + 0.5) * cells / pixels).astype(np.intp)


@dataclass(frozen=True)
class _Backdrop:
    """Holds all of the picture that is the same on every day."""

    picture: Image.Image
    scale: ColourScale
    # These are the left, top, right and bottom of the map, in pixels.
    box: tuple[int, int, int, int]
    # Within the box, this marks the pixels of the coast and the zones.
    is_ink: Image.Image

    @classmethod
    def of(cls, figure: Figure, scale: ColourScale) -> Self:
        axes, canvas = figure.axes[0], FigureCanvasAgg(figure)
        axes.images[0].set_visible(False)
        axes.patch.set_visible(False)
        figure.patch.set_alpha(0)
        canvas.draw()  # type: ignore[no-untyped-call]
        drawn = Image.fromarray(np.asarray(canvas.buffer_rgba()))  # type: ignore[no-untyped-call]
        left, bottom, right, top = map(round, axes.get_window_extent().extents)
        box = left, drawn.height - top, right, drawn.height - bottom
        on_white = Image.alpha_composite(Image.new("RGBA", drawn.size, "white"), drawn)
        picture = on_white.convert("RGB").quantize(
            palette=_palette(scale), dither=Image.Dither.NONE
        )
        is_ink = drawn.getchannel("A").crop(box).point(lambda alpha: 255 * (alpha > 90), "1")  # noqa: PLR2004
        return cls(picture, scale, box, is_ink)

    def painted(self, frames: list[_Day]) -> Iterator[Image.Image]:
        scale, (left, top, right, _) = self.scale, self.box
        ink = self.picture.crop(self.box)
        size = ink.height, ink.width
        rows, columns = map(_spread, frames[0].no2.shape, size, strict=True)
        is_hatch = np.add(*np.indices(size)) % _HATCH_PIXELS == 0
        font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), _CAPTION_PIXELS)
        for frame in frames:
            share = (frame.no2 / scale.unit - scale.low) / (scale.high - scale.low)
            levels = np.nan_to_num((share * _LEVELS).clip(0, _LEVELS - 1), nan=_NO_DATA)
            pixels, is_filled = (
                x.take(rows, 0).take(columns, 1) for x in (levels.astype(np.uint8), frame.is_filled)
            )
            pixels += (is_filled & is_hatch) * np.uint8(_LEVELS)
            picture = self.picture.copy()
            picture.paste(Image.fromarray(pixels, "P"), self.box)
            picture.paste(ink, self.box, self.is_ink)
            strip = Image.new("L", (picture.width, _CAPTION_PIXELS + 5))
            ImageDraw.Draw(strip).text(((left + right) / 2, 0), frame.caption, 255, font, "ma")
            greys = _WHITE - np.asarray(strip) // (256 // _GREYS)
            picture.paste(Image.fromarray(greys, "P"), (0, top - strip.height - 3))
            yield picture


def _palette(scale: ColourScale) -> Image.Image:
    colours = colormaps[scale.colours]((np.arange(_LEVELS) + 0.5) / _LEVELS)[:, :3]
    greys = np.linspace(0, 1, _GREYS).repeat(3).reshape(-1, 3)
    palette = Image.new("P", (1, 1))
    shades = np.concatenate([colours, _HATCH_SHADE * colours, greys])
    palette.putpalette((255 * shades).round().astype(np.uint8).tobytes())
    return palette
