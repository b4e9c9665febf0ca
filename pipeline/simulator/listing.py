"""A product as the Data Store lists and packs it."""

import hashlib
import zipfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from io import BytesIO
from typing import Any

from pipeline.seviri.cropping import SIMULATED

LATENCY = timedelta(hours=2)


@dataclass(frozen=True)
class Listing:
    """`kind` is the product type; `archive` is what a download gives."""

    file_name: str
    kind: str
    platform: str
    instrument: str
    start: datetime
    end: datetime
    archive: bytes

    @property
    def id(self) -> str:
        return self.file_name.rpartition(".")[0]

    def feature(self, collection: str) -> dict[str, Any]:
        md5 = hashlib.md5(self.archive, usedforsecurity=False).hexdigest()
        return {
            "id": self.id,
            "geometry": {},
            "properties": {
                "identifier": self.id,
                "parentIdentifier": collection,
                "title": self.id,
                "date": f"{_stamp(self.start)}/{_stamp(self.end)}",
                "updated": _stamp(self.end + LATENCY),
                "acquisitionInformation": [
                    {
                        "platform": {"platformShortName": self.platform},
                        "instrument": {"instrumentShortName": self.instrument},
                        "acquisitionParameters": {},
                    }
                ],
                "productInformation": {"productType": self.kind, "size": len(self.archive) // 1024},
                "extraInformation": {"md5": md5},
                "links": {"sip-entries": [{"title": self.file_name}]},
            },
        }


def zipped(name: str, content: bytes) -> bytes:
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.comment = SIMULATED
        archive.writestr(zipfile.ZipInfo("manifest.xml"), "<manifest>simulated</manifest>")
        archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def _stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%S}.000Z"
