"""The simulated products that the stand-in Data Store holds."""

import hashlib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from io import BytesIO
from typing import Any

from pipeline import days
from pipeline.grid import MOROCCO
from pipeline.simulator.granule import file_name, simulate
from pipeline.simulator.orbit import Overpass, overpasses
from pipeline.sources.eumdac_calls import COLLECTION

LATENCY = timedelta(hours=2)


@dataclass
class Holdings:
    """Every overpass of Morocco since `oldest`, each published two hours after it."""

    oldest: datetime
    clock: Callable[[], datetime] = days.now

    def between(self, start: datetime | None, end: datetime | None) -> list[Overpass]:
        newest = self.clock() - LATENCY
        found = overpasses(
            MOROCCO, max(start or self.oldest, self.oldest), min(end or newest, newest)
        )
        return [each for each in found if each.end <= newest]

    def archive(self, overpass: Overpass) -> bytes:
        return _archive(overpass)

    def feature(self, overpass: Overpass) -> dict[str, Any]:
        """The product as a search lists it."""
        content, identifier = self.archive(overpass), product_id(overpass)
        return {
            "id": identifier,
            "geometry": {},
            "properties": {
                "identifier": identifier,
                "parentIdentifier": COLLECTION,
                "title": identifier,
                "date": f"{_stamp(overpass.start)}/{_stamp(overpass.end)}",
                "updated": _stamp(overpass.end + LATENCY),
                "acquisitionInformation": [
                    {
                        "platform": {"platformShortName": f"Metop-{overpass.satellite}"},
                        "instrument": {"instrumentShortName": "GOME-2"},
                        "acquisitionParameters": {"orbitNumber": overpass.orbit},
                    }
                ],
                "productInformation": {"productType": "O3MNTO", "size": len(content) // 1024},
                "extraInformation": {
                    "md5": hashlib.md5(content, usedforsecurity=False).hexdigest()
                },
                "links": {"sip-entries": [{"title": file_name(overpass)}]},
            },
        }


def product_id(overpass: Overpass) -> str:
    return file_name(overpass).removesuffix(".HDF5")


@lru_cache(maxsize=1024)
def _archive(overpass: Overpass) -> bytes:
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("manifest.xml"), "<manifest>simulated</manifest>")
        archive.writestr(zipfile.ZipInfo(file_name(overpass)), simulate(overpass))
    return content.getvalue()


def _stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%S}.000Z"
