"""Crops a downloaded scene and its cloud mask to the grid, in a worker process.

A damaged GRIB can abort the process that decodes it, and the service never has to import satpy.
"""

import shutil
import zipfile
from datetime import datetime
from pathlib import Path, PurePosixPath

import numpy as np

from pipeline.core.errors import BadInputError, WorkerCrashedError, WorkerTimeoutError
from pipeline.core.files import replacing
from pipeline.core.grid import Grid
from pipeline.core.workers import Worker

# A full disc is 271 MB.
LARGEST_MEMBER_BYTES = 400_000_000
# A full disc takes a few seconds.
_DEADLINE_SECONDS = 300
SIMULATED = b"simulated"


class Cropper(Worker):
    def __init__(self) -> None:
        super().__init__("pipeline.prior.seviri")

    def crop(self, zips: tuple[Path, Path], grid: Grid, slot: datetime, target: Path) -> None:
        """`zips` are the scene's and the mask's. They are unpacked where they lie."""
        try:
            self.call(_crop, zips, grid, slot, target, seconds=_DEADLINE_SECONDS)
        except (WorkerCrashedError, WorkerTimeoutError) as error:
            raise BadInputError(error.as_refusal) from None


def _crop(zips: tuple[Path, Path], grid: Grid, slot: datetime, target: Path) -> None:
    from pipeline.prior.seviri import clear_ground  # noqa: PLC0415

    try:
        with zipfile.ZipFile(zips[0]) as scene, zipfile.ZipFile(zips[1]) as mask:
            paths = _unpack(scene, ".nat", zips[0].parent), _unpack(mask, ".grb", zips[1].parent)
            simulated = scene.comment == SIMULATED
        reflectance = clear_ground(*paths, grid, slot).astype(np.float16)
    except BadInputError, OSError:
        raise
    # satpy and ecCodes share no family of errors, and some of theirs cannot leave this process.
    except Exception as error:  # noqa: BLE001
        raise BadInputError(f"it is damaged or cannot be read ({error})") from None
    with replacing(target) as partial:
        np.savez(partial, reflectance=reflectance, simulated=simulated)


def _unpack(archive: zipfile.ZipFile, suffix: str, folder: Path) -> Path:
    """The file keeps its own name, because satpy recognises it by that."""
    members = [each for each in archive.infolist() if each.filename.endswith(suffix)]
    if len(members) != 1:
        raise BadInputError(f"its archive holds {len(members)} {suffix} files, not one")
    if members[0].file_size > LARGEST_MEMBER_BYTES:
        raise BadInputError(f"its {suffix} file is over {LARGEST_MEMBER_BYTES:,} bytes")
    path = folder / PurePosixPath(members[0].filename).name
    with archive.open(members[0]) as packed, path.open("wb") as file:
        shutil.copyfileobj(packed, file, 2**20)
    return path
