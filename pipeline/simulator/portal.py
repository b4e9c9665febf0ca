"""The two EUMETSAT logins, as the stand-in Data Store serves them."""

import base64
import hashlib
import secrets
import time
from http import HTTPStatus
from urllib.parse import urlencode

from pipeline.simulator.http import Reply, Request

KEY_TOKEN = "/token"  # noqa: S105
LOGIN_PAGE = "/cas/oidc/oidcAuthorize"
LOGIN_FORM = "/cas/login"
PORTAL_TOKEN = "/cas/oauth2.0/accessToken"  # noqa: S105

_PAGE = (
    '<form action="{action}" method="post">'
    '<input type="hidden" name="execution" value="{execution}"></form>'
)


class Portal:
    def __init__(self) -> None:
        self.user, self.password, self.key, self.secret = (secrets.token_hex(8) for _ in range(4))
        self.token_seconds = 3600
        self.token_expiry: dict[str, float] = {}
        self.refresh_tokens: dict[str, str] = {}
        # The login page's request, under its `execution` and later under its code.
        self._logins: dict[str, Request] = {}
        self.routes = {
            KEY_TOKEN: self._key_token,
            LOGIN_PAGE: self._login_page,
            LOGIN_FORM: self._login_form,
            PORTAL_TOKEN: self._portal_token,
        }

    def accepts(self, request: Request) -> bool:
        token = request.authorization.removeprefix("Bearer ")
        return self.token_expiry.get(token, 0) > time.time()

    def _key_token(self, request: Request) -> Reply:
        login = base64.b64encode(f"{self.key}:{self.secret}".encode()).decode()
        if request.authorization != f"Basic {login}":
            return Reply.json({"error": "invalid_client"}, HTTPStatus.UNAUTHORIZED)
        return Reply.json({"access_token": self._new_token(), "expires_in": self.token_seconds})

    def _login_page(self, request: Request) -> Reply:
        execution = secrets.token_hex(8)
        self._logins[execution] = request
        return Reply(HTTPStatus.OK, _PAGE.format(action=LOGIN_FORM, execution=execution).encode())

    def _login_form(self, request: Request) -> Reply:
        form = request.form
        page = self._logins.pop(form["execution"])
        if (form.get("username"), form.get("password")) != (self.user, self.password):
            return Reply(HTTPStatus.UNAUTHORIZED, b"Invalid credentials.")
        code = secrets.token_hex(8)
        self._logins[code] = page
        fragment = urlencode({"code": code, "state": page.query["state"]})
        location = f"{page.query['redirect_uri']}#{fragment}"
        return Reply(HTTPStatus.FOUND, b"", {"Location": location})

    def _portal_token(self, request: Request) -> Reply:
        form = request.form
        if form["grant_type"] == "refresh_token":
            # A refresh voids both of the earlier tokens.
            earlier = self.refresh_tokens.pop(form["refresh_token"], "")
            self.token_expiry.pop(earlier, None)
            granted = bool(earlier)
        else:
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            page = self._logins.pop(form["code"], None)
            granted = page is not None and page.query["code_challenge"] == challenge
        if not granted:
            return Reply.json({"error": "invalid_grant"}, HTTPStatus.BAD_REQUEST)
        access, refresh = self._new_token(), secrets.token_hex(16)
        self.refresh_tokens[refresh] = access
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer"}
        return Reply.json(tokens | {"expires_in": self.token_seconds, "scope": "openid"})

    def _new_token(self) -> str:
        token = secrets.token_hex(16)
        self.token_expiry[token] = time.time() + self.token_seconds
        return token
