"""`zones.json`: the home's own copy of its zones."""

import hashlib

from pydantic import BaseModel, ConfigDict, TypeAdapter

from pipeline.core.errors import HomeError
from pipeline.core.files import write_text
from pipeline.home.folder import Home

ZONE_FILE = "zones.json"


class Zone(BaseModel):
    """`shape` is well-known binary."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="hex", val_json_bytes="hex")

    file: str
    shape: bytes

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.shape + self.file.encode()).hexdigest()


_ZONES = TypeAdapter(dict[str, Zone])


def loaded_from(home: Home, file: str) -> list[str]:
    if names := [name for name, zone in read_zone_file(home).items() if zone.file == file]:
        return names
    raise HomeError(f"no zone is from a file named {file!r}; no2.zones lists their files")


def read_zone_file(home: Home) -> dict[str, Zone]:
    path = home.path / ZONE_FILE
    try:
        return _ZONES.validate_json(path.read_bytes()) if path.exists() else {}
    except ValueError:
        raise HomeError(
            f"{path} is damaged; delete it, and it is written again from the database"
        ) from None


def write_zone_file(home: Home, zones: dict[str, Zone]) -> None:
    write_text(home.path / ZONE_FILE, _ZONES.dump_json(zones).decode())
