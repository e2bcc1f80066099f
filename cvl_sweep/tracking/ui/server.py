"""Serves MLflow's application in this process, so that the only open port requires the token."""

import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cvl_sweep.errors import UserError
from cvl_sweep.tracking.client import configure_mlflow
from cvl_sweep.tracking.internals import create_server_app
from cvl_sweep.tracking.location import ARTIFACTS, get_artifact_root, parse_sqlite_path

HOST, DEFAULT_PORT = "127.0.0.1", 5000


class TokenMiddleware:
    """Admits a request that has the token in its query, a cookie or its Authorization header."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        self._cookie_name = f"cvl-sweep-{port}"  # Browsers share cookies between a host's ports.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        is_link = self._is_token(connection.query_params.get("token", ""))
        has_cookie = self._is_token(connection.cookies.get(self._cookie_name, ""))
        has_header = self._is_token(connection.headers.get("authorization", "").partition(" ")[2])
        if not (is_link or has_cookie or has_header):
            response = PlainTextResponse("Open the link that `cvl-sweep ui` printed.", 403)
            await response(scope, receive, send)
            return

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                cookie = f"{self._cookie_name}={self._token}; Path=/; HttpOnly; SameSite=Strict"
                MutableHeaders(scope=message).append("set-cookie", cookie)
            await send(message)

        await self._app(scope, receive, send_with_cookie if is_link else send)

    def _is_token(self, candidate: str) -> bool:
        return secrets.compare_digest(candidate.encode(), self._token.encode())


def open_listener(port: int | None) -> socket.socket:
    """Binds `port` on loopback. Without one, binds `DEFAULT_PORT` or else any free port."""
    for candidate in [port] if port else [DEFAULT_PORT, 0]:
        with suppress(OSError):
            return socket.create_server((HOST, candidate))
    raise UserError(f"--port {port}: that port is taken. Choose another, or leave it out.")


def serve_ui(uri: str, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Serves until interrupted. `on_ready` receives the URL, with its token."""
    configure_mlflow()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ["MLFLOW_TRACKING_URI"] = uri  # Some handlers would otherwise create ./mlflow.db.
    database = parse_sqlite_path(uri)
    artifact_root = get_artifact_root(database) if database else Path(ARTIFACTS)
    token, port = secrets.token_urlsafe(32), listener.getsockname()[1]
    app = TokenMiddleware(create_server_app(uri, str(artifact_root)), token, port)
    # No access log, which would hold the token. MLflow's lifespan only tends its assistant.
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        timeout_graceful_shutdown=1,
    )

    class AnnouncingServer(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)  # From here on, uvicorn handles a signal cleanly.
            on_ready(f"http://{HOST}:{port}/?token={token}")

    AnnouncingServer(config).run([listener])
