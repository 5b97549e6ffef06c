"""HTTP for the platforms' APIs: timeouts, retries, and errors that never hold the token."""

import ipaddress
import time
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from proxlab.exceptions import UserError

TIMEOUT_SECONDS = 60
RETRY_COUNT = 5
BACKOFF_SECONDS = 0.5  # doubles with each retry
MAX_RETRY_AFTER_SECONDS = 120
THREAD_COUNT = 6  # requests at a time


def require_secure_url(url: str) -> None:
    """Raise UserError unless `url` is HTTPS, or HTTP on loopback."""
    parts = urlsplit(url)
    try:
        is_loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_loopback = parts.hostname == "localhost"
    if not (parts.scheme == "https" or parts.scheme == "http" and is_loopback):
        raise UserError(f"{parts.scheme}://{parts.hostname} is not an HTTPS address, so proxlab sends nothing to it.")


class ThrottlingRetry(Retry):
    """Also retries a request of any method that was throttled, since the server has not acted on it."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code == 429 or super().is_retry(method, status_code, has_retry_after)


class PlatformAdapter(HTTPAdapter):
    """Sends requests to secure URLs only. Those with one of `idempotent_methods` are repeated after any failure."""

    def __init__(self, idempotent_methods: tuple[str, ...] = ("GET",)) -> None:
        retry = ThrottlingRetry(
            RETRY_COUNT,
            other=0,  # a TLS error may come after the server has acted
            allowed_methods=idempotent_methods,
            status_forcelist=(500, 502, 503, 504),
            backoff_factor=BACKOFF_SECONDS,
            retry_after_max=MAX_RETRY_AFTER_SECONDS,
            raise_on_status=False,
        )
        super().__init__(max_retries=retry, pool_maxsize=THREAD_COUNT)

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        require_secure_url(request.url or "")
        options["timeout"] = TIMEOUT_SECONDS
        try:
            return super().send(request, *args, **options)
        except requests.RequestException as error:  # its message has the URL, which may hold the token
            raise create_network_error(request.url or "", error) from None


class BearerAdapter(PlatformAdapter):
    """Adds `token` to each request to the origin of `url`, also after a redirect, and to no other request."""

    def __init__(self, url: str, token: str) -> None:
        super().__init__()
        self.origin, self.token = _get_origin(url), token

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        """Also retry after Canvas's older throttling response, which only its body tells from any other 403."""
        if _get_origin(request.url or "") == self.origin:
            request = request.copy()  # requests builds a redirect from the original
            request.headers["Authorization"] = f"Bearer {self.token}"
        for retry_index in range(RETRY_COUNT + 1):
            response = super().send(request, *args, **options)
            if response.status_code != 403 or b"Rate Limit Exceeded" not in response.content:
                return response
            time.sleep(BACKOFF_SECONDS * 2**retry_index if retry_index < RETRY_COUNT else 0)
        response.status_code = 429
        return response


def _get_origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def create_network_error(url: str, error: Exception) -> UserError:
    return UserError(f"The request to {urlsplit(url).hostname} failed ({type(error).__name__}). Run the command again.")


def configure_session(
    session: requests.Session, idempotent_methods: tuple[str, ...] = ("GET",), adapter: PlatformAdapter | None = None
) -> requests.Session:
    """Mount `adapter`, or else a `PlatformAdapter` for `idempotent_methods`, on `session`, and return `session`."""
    for prefix in ("http://", "https://"):
        session.mount(prefix, adapter or PlatformAdapter(idempotent_methods))
    return session
