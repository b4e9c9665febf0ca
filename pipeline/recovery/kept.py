"""Whether all that cannot be remade is whole."""

from collections.abc import Iterator

from sqlalchemy import Connection

from pipeline import journal, prior
from pipeline.database import catalogue
from pipeline.errors import HomeError
from pipeline.filling import kept_models
from pipeline.home import Home
from pipeline.inputs.archive import Archive
from pipeline.zones import keeping


def damage(connection: Connection, home: Home) -> Iterator[str]:
    yield from _of_inputs(connection, home)
    yield from _of_methods(home)
    try:
        keeping.read(home)
    except HomeError as error:
        yield str(error)


def _of_inputs(connection: Connection, home: Home) -> Iterator[str]:
    # Before the archive is listed, since an input that arrives meanwhile is kept first.
    accepted, archive = catalogue.accepted_names(connection), Archive(home)
    archive.claim()
    for entry in archive.entries():
        accepted.pop(entry.input.id, None)
        if not archive.is_intact(entry.input):
            yield f"{archive.place(entry.input)} is missing or damaged"
    for name in sorted(accepted.values()):
        yield f"the input {name} is in the database, but not in {archive.folder}"


def _of_methods(home: Home) -> Iterator[str]:
    methods, models = set(journal.latest_methods(home).values()), kept_models.kept(home)
    for name in sorted({method.model for method in methods}):
        if name not in models or kept_models.model_name(models[name]) != name:
            yield f"the model {name} is missing from models/, or damaged"
    for name in sorted(filter(None, {home.record.prior, *(method.prior for method in methods)})):
        try:
            is_intact = prior.name_of(prior.load(home, name)) == name
        except HomeError, OSError:
            is_intact = False
        if not is_intact:
            yield f"the prior {name} is missing from priors/, or damaged"
