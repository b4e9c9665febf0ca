"""The settings, from `no2fill.toml` in the home and `NO2FILL_*` variables, which override it."""

import json
import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    AnyUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from pipeline.core.errors import SettingsError

Quantity = Literal["tropospheric", "total"]

_FROM_TEXT = BeforeValidator(lambda x: re.findall(r"[-\w]+", x) if isinstance(x, str) else x)

_AS_URL = AfterValidator(lambda x: str(AnyUrl(x)))

EUMETSAT_API = "https://api.eumetsat.int"
TROPOMI_BUCKET = "https://meeo-s5p.s3.eu-central-1.amazonaws.com"
PREFIX = "NO2FILL_"
FILE_NAME = "no2fill.toml"

_SERVICE_PREFIXES = (PREFIX, "PREFECT_", "PG", "AWS_", "DASK_")
# Settings files and variables that were written for 0.1.0 have the names on the left.
_RENAMED = {
    "eumetsat_deadline_seconds": "fetch_deadline_seconds",
    "eumetsat_attempts": "fetch_attempts",
}


class Screening(BaseModel):
    """These settings choose which column a home holds, and which footprints are used."""

    model_config = ConfigDict(frozen=True)

    quantity: Quantity = "tropospheric"
    max_cloud_fraction: float = Field(default=0.5, ge=0, le=1)
    quality_flags_mask: int = Field(default=-1, ge=-1, lt=2**32)
    tropo_flag_mask: int = Field(default=0, ge=-1, lt=2**32)
    min_qa_value: float = Field(default=0.75, ge=0, lt=1)


class Settings(BaseSettings, Screening):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    model: str = "history"
    learning_weekly: bool = True
    learning_steps: int = Field(default=600, ge=1, le=10**6)
    bulletins_monthly: bool = True
    look_back_days: int = Field(default=3, ge=1, le=60)
    first_poll_days: int = Field(default=105, ge=0, le=3660)
    offline_wait_days: int = Field(default=10, ge=1, le=60)
    give_up_days: float = Field(default=3, ge=0, le=60)
    poll_minutes: float = Field(default=15, gt=0, le=1440)
    prior_monthly: bool = True
    prior_scenes: int = Field(default=8, ge=1)
    prior_days: int = Field(default=30, ge=1, le=366)
    seviri_delay_hours: float = Field(default=3, ge=0, le=8760)
    stale_days: float = Field(default=1, ge=0)
    satellites: Annotated[tuple[str, ...] | None, NoDecode, _FROM_TEXT] = None
    least_free_gb: float = Field(default=2, ge=0, allow_inf_nan=False)
    alert_block: str | None = Field(default=None, pattern=r"^[-a-z0-9]+/[-a-z0-9]+$")
    keep_runs_days: float = Field(default=30, gt=0, le=36500)
    sql_timeout_seconds: float = Field(default=120, ge=0.1, le=86400)
    database_url: SecretStr | None = None
    # A login belongs in the driver's own variables, since these addresses appear in messages.
    zarr_url: str | None = Field(default=None, pattern=r"^(?:[^:]*|[^@]*)$")
    inputs_url: str | None = Field(default=None, pattern=r"^s3://[-\w.][-\w./]*$")
    dask_url: str | None = Field(default=None, pattern=r"^(tcp|tls)://[^@]+$")
    eumetsat_url: str = Field(default=EUMETSAT_API, pattern=r"^https?://[^@]+$")
    eumetsat_user: SecretStr | None = None
    eumetsat_password: SecretStr | None = None
    eumetsat_key: SecretStr | None = None
    eumetsat_secret: SecretStr | None = None
    tropomi_url: Annotated[str, _AS_URL] = Field(
        default=TROPOMI_BUCKET, pattern=r"^(https?|s3)://[^@?#/\s][^@?#\s]*$"
    )
    fetch_deadline_seconds: float = Field(default=120, gt=0, le=86400)
    fetch_attempts: int = Field(default=3, ge=1, le=10)

    @property
    def screening(self) -> Screening:
        return Screening(**self.model_dump(include=set(Screening.model_fields)))

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],  # noqa: ARG003
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,  # noqa: ARG003
        file_secret_settings: PydanticBaseSettingsSource,  # noqa: ARG003
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load_settings(home: Path | None) -> Settings:
    """With no home, only the variables count."""
    path = home / FILE_NAME if home else None
    try:
        written = tomllib.loads(path.read_text("utf-8-sig")) if path and path.exists() else {}
    except ValueError as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}") from None
    values = {_RENAMED.get(name, name): value for name, value in written.items()}
    values |= {new: x for old, new in _RENAMED.items() if (x := os.getenv(PREFIX + old.upper()))}
    if unknown := sorted(values.keys() - Settings.model_fields.keys()):
        raise SettingsError(f"{path} sets {', '.join(unknown)}, and there is no such setting")
    _refuse_misspelt_variables()
    try:
        return Settings(**values)
    except ValidationError as error:
        problems = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
        place = f"{path} or " if path else ""
        raise SettingsError(f"bad setting in {place}a {PREFIX} variable: {problems}") from None


def template() -> str:
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    lines = [
        f"# {name} = {json.dumps(value)}\n" for name, value in defaults.items() if value is not None
    ]
    return f"# The defaults. A {PREFIX}<NAME> variable overrides this file.\n" + "".join(lines)


def forget_inherited_variables() -> None:
    """An inherited URL or login could send a simulation's maps to a real service."""
    for name in [name for name in os.environ if name.upper().startswith(_SERVICE_PREFIXES)]:
        del os.environ[name]


def _refuse_misspelt_variables() -> None:
    known = ["HOME", *(name.upper() for name in (*Settings.model_fields, *_RENAMED))]
    for name in (each.removeprefix(PREFIX) for each in os.environ if each.startswith(PREFIX)):
        if name.upper() not in known and (close := get_close_matches(name, known, 1, 0.8)):
            raise SettingsError(f"{PREFIX}{name} is not a setting; is {PREFIX}{close[0]} meant?")
