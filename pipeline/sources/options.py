"""What a user can say about a gridded file that the file does not."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

# The rules by which a file is read. A home reads each input by those under which it accepted it,
# so that `rebuild` gives the same maps. Under the first, every zero is a measurement, and a
# GeoTIFF's name gives its day.
FIRST_RULES, CURRENT_RULES = 1, 2


class Options(BaseModel):
    model_config = ConfigDict(frozen=True)

    units: str | None = None
    scale: Annotated[FiniteFloat, Field(gt=0)] | None = None
    nodata: FiniteFloat | Literal["none"] | None = None
    instrument: str | None = None
    variable: str | None = None
    revision: int | None = None
    rules: int = CURRENT_RULES

    def over(self, earlier: Options) -> Options:
        return earlier.model_copy(update=self.model_dump(exclude_none=True))
