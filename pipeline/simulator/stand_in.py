"""A loopback server that speaks the Data Store's protocol, as far as eumdac needs it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus

from pipeline.simulator import http
from pipeline.simulator.holdings import Holdings
from pipeline.simulator.http import Reply, Request
from pipeline.simulator.listing import Listing
from pipeline.simulator.portal import Portal
from pipeline.sources.eumdac_calls import CLOUD_MASKS, GRANULES, SCENES

SEARCH = "/data/search-products/2.0.0/os"
DOWNLOAD = "/data/download/2.0.0/collections/"

_PARAMETERS = "".join(
    f'<Parameter name="{x}"/>' for x in ("dtstart", "dtend", "bbox", "sort", "set")
)
_DESCRIPTION = f'<OpenSearchDescription><Url type="application/json">{_PARAMETERS}</Url></OpenSearchDescription>'  # noqa: E501


class StandIn:
    def __init__(self, holdings: Holdings) -> None:
        self.holdings = holdings
        self.portal = Portal()
        self._listed: dict[str, Callable[[], Listing]] = {}

    @contextmanager
    def serving(self) -> Iterator[dict[str, str]]:
        """Yields the variables that point no2fill here."""
        with http.serving(self.answer) as url:
            yield {
                "NO2FILL_EUMETSAT_URL": url,
                "NO2FILL_EUMETSAT_USER": self.portal.user,
                "NO2FILL_EUMETSAT_PASSWORD": self.portal.password,
            }

    def answer(self, request: Request) -> Reply:
        if route := self.portal.routes.get(request.path):
            return route(request)
        if not self.portal.accepts(request):
            return Reply.json({"title": "Invalid credentials"}, HTTPStatus.UNAUTHORIZED)
        # The key and secret use the same routes under an older version.
        path = request.path.replace("/1.0.0/", "/2.0.0/")
        held = request.query.get("pi") in (GRANULES, SCENES, CLOUD_MASKS)
        if held and path == f"{SEARCH}dd":
            return Reply(HTTPStatus.OK, _DESCRIPTION.encode())
        if held and path == SEARCH:
            return self._search(request.query)
        if make := self._listed.get(path):
            product = make()
            name = {"Content-Disposition": f'attachment; filename="{product.id}.zip"'}
            return Reply(HTTPStatus.OK, product.archive, name)
        return Reply.json({"title": "Not found"}, HTTPStatus.NOT_FOUND)

    def _search(self, query: Mapping[str, str]) -> Reply:
        start, end = (
            datetime.fromisoformat(query[key]).replace(tzinfo=UTC) if key in query else None
            for key in ("dtstart", "dtend")
        )
        box = [float(edge) for edge in query["bbox"].split(",")] if "bbox" in query else []
        found = self.holdings.search(query["pi"], start, end, box)
        if query.get("sort") != "start,time,1":
            found.reverse()
        features = []
        for make in found[int(query["si"]) :][: int(query["c"])]:
            features.append(make().feature(query["pi"]))
            self._listed[f"{DOWNLOAD}{query['pi']}/products/{features[-1]['id']}"] = make
        return Reply.json({"totalResults": len(found), "features": features})
