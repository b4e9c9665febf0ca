"""What a user can say about a gridded file that the file does not."""

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    model_config = ConfigDict(frozen=True)

    units: str | None = None
    instrument: str | None = None
    variable: str | None = None
    revision: int | None = None

    def over(self, earlier: "Options") -> "Options":
        return earlier.model_copy(update=self.model_dump(exclude_none=True))
