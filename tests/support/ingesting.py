import numpy as np

from flows import maps
from pipeline.home.inputs import Options
from tests.support.files import DAY
from tests.support.service import published


def ingest(home, *paths, **options):
    return maps.ingest(home.path, maps.Files.under(paths), Options(**options))


def measured(home, when=DAY):
    result = published(home, when)
    return np.where(result.observed, result.no2, np.nan)
