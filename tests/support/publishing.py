"""Maps put straight into the database."""

import numpy as np

from models.interface import Maps
from pipeline.home.inputs import Provenance
from pipeline.home.journal import ModelAndPrior
from pipeline.publish.maps import FilledDay, StoredMaps, publish
from pipeline.stores.map_store import MapStore
from pipeline.sync import record_contents
from tests.support.files import SMALL
from tests.support.simulated import field


def varied(seed=0, shape=SMALL.shape):
    sigma = 1e14 + abs(field(seed + 1, shape, gaps=0)) / 5
    return Maps.of(field(seed, shape, gaps=0), sigma, np.isfinite(field(seed + 2, shape)))


def put(stores, when, maps, instrument="TROPOMI"):
    with stores.engine.begin() as connection:
        record_contents(connection, stores.home.accept_instrument(instrument))
    basis = str(hash(maps.no2.tobytes()))
    method, share = ModelAndPrior("m", None), float(maps.observed.mean())
    store = created(stores.home).for_writing(when, when)
    store.write_filled({when: maps})
    with stores.engine.begin() as connection:
        filled = FilledDay(when, Provenance(), method, share, basis, maps.has_best)
        publish(connection, stores.home, [filled], StoredMaps(store))


def write_measured(store, measured):
    store.for_writing(min(measured), max(measured)).write_measured(measured)


def created(home, *name):
    (store := MapStore(home, *name)).create()
    return store
