"""Streams measured days through a model, one tile at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np

from models import registry
from models.interface import Floats, Maps, Measurements, Model, TileFiller, Typical
from models.windows import Window
from pipeline.core import days
from pipeline.core.files import replacing
from pipeline.home import kept_models, priors
from pipeline.home.folder import Home
from pipeline.home.journal import ModelAndPrior
from pipeline.home.priors import as_rgb

# Windows up to this size are filled side by side, one on each core. A larger one takes all cores,
# so that memory holds only one.
SHARED_WINDOW_CELLS = 300_000

# This gives a window's measurements on each of some consecutive days, and what is typical of the
# whole day. A day that is only history needs no more than its `no2`.
type Reader = Callable[[Sequence[date], Window], Iterator[tuple[Measurements, Typical | None]]]


@dataclass(frozen=True)
class Filler:
    model: Model
    reduced_prior: Floats | None

    def within(self, tile: Window) -> Filler:
        return Filler(self.model, tile.cut(self.reduced_prior))


def fill_tile(
    filler: Filler, tile: Window, wanted: Sequence[date], read: Reader, lanes: int = 1
) -> Iterator[tuple[date, Maps]]:
    """Yields the tile's map of each wanted day, in order. The filler is `within` the tile.

    Each lane is a thread that remembers every day, and fills its share of them.
    """
    model = filler.model
    for stretch in days.runs(wanted, model.history_days):
        period = with_history(stretch, model.history_days)
        turns = {day: number % lanes for number, day in enumerate(stretch)}
        waiting = deque[tuple[date, Future[Maps | None]]]()
        with ExitStack() as stack:
            threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(lanes)]
            own = [TileFiller(model, tile, len(period), filler.reduced_prior) for _ in threads]
            for day, (cells, typical) in zip(period, read(period, tile), strict=True):
                if (lane := turns.get(day)) is not None:
                    waiting.append((day, threads[lane].submit(own[lane].fill, cells, typical)))
                for thread, each in zip(threads, own, strict=True):
                    waiting.append((day, thread.submit(each.remember, cells.no2)))
                while waiting and (day == period[-1] or (day - waiting[0][0]).days > lanes):
                    done, step = waiting.popleft()
                    if maps := step.result():
                        yield done, maps


def with_history(wanted: Sequence[date], history_days: int) -> list[date]:
    return days.between(wanted[0] - history_days * days.ONE_DAY, wanted[-1])


def current_method(home: Home) -> ModelAndPrior:
    return ModelAndPrior(kept_models.current(home), home.record.prior)


@lru_cache(maxsize=4)
def load_filler(home: Home, method: ModelAndPrior) -> Filler:
    return read_filler(home, method)


def read_filler(home: Home, method: ModelAndPrior, threads: int | None = None) -> Filler:
    """Unlike `load_filler`, this keeps nothing in memory afterwards."""
    model = registry.load(kept_models.path_of(home, method.model), threads)
    return Filler(model, _reduced_prior(home, method, model))


def _reduced_prior(home: Home, method: ModelAndPrior, model: Model) -> Floats | None:
    if method.prior is None:
        return None
    reduced = home.path / "reduced-priors" / f"{method.model}.{method.prior}.npy"
    if not reduced.exists():
        with replacing(reduced) as partial:
            np.save(partial, model.reduce_prior(as_rgb(priors.load(home, method.prior))))
    return np.asarray(np.load(reduced))
