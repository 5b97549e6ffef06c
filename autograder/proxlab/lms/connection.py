"""Opens the client of a platform's page, and runs its transfers in threads."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from urllib.parse import urlsplit

import keyring
import requests
from keyring.errors import KeyringError
from tqdm import tqdm

from proxlab.course.settings import TOKEN_VARIABLE
from proxlab.exceptions import UserError
from proxlab.lms.canvas_client import CanvasClient
from proxlab.lms.client import PlatformClient
from proxlab.lms.moodle_client import MoodleClient
from proxlab.lms.transport import THREAD_COUNT, require_secure_url

CLIENT_CLASSES: tuple[type[PlatformClient], ...] = (MoodleClient, CanvasClient)
KEYRING_SERVICE = "proxlab"
MAX_FAILURE_COUNT = 10  # of transfers, after which the rest are not tried


def open_client(url: str) -> PlatformClient:
    """Return a client for the assignment's page at `url`, with the token for its host."""
    try:
        parts = urlsplit(url := url.strip())
        has_credentials = parts.username is not None
    except ValueError:
        raise UserError("That is not a valid URL. Copy it from the browser's address bar.") from None
    if has_credentials:
        raise UserError(f"The URL must hold no user name or password. The token goes in {TOKEN_VARIABLE}.")
    for client_class in CLIENT_CLASSES if parts.hostname else ():
        if canonical_url := client_class.parse_url(url):
            require_secure_url(canonical_url)
            return client_class(canonical_url, _read_token(parts.netloc))
    raise UserError(
        "That is not the page of an assignment, such as https://HOST/mod/assign/view.php?id=7 on Moodle or "
        "https://HOST/courses/1/assignments/7 on Canvas."
    )


def _read_token(host: str) -> str:
    try:
        token = os.environ.get(TOKEN_VARIABLE) or keyring.get_password(KEYRING_SERVICE, host)
    except KeyringError:  # this system has no keyring, or it is locked
        token = None
    if not token:
        raise UserError(f"There is no token. Set {TOKEN_VARIABLE}, or run `keyring set {KEYRING_SERVICE} {host}`.")
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise UserError("The token holds a space or a character that is not ASCII. Copy it again.")
    return token.strip()


def run_transfers[Item, Result](
    transfer: Callable[[Item], Result], items: Sequence[Item], description: str, errors: list[tuple[Item, str]]
) -> Iterator[tuple[Item, Result]]:
    """Yield each of `items` with the result of `transfer`, as it completes, and append the failures to `errors`."""
    executor = ThreadPoolExecutor(THREAD_COUNT)
    futures = {executor.submit(transfer, item): item for item in items}
    try:
        for future in tqdm(as_completed(futures), description, len(items), unit="student", disable=None):
            if future.cancelled():
                continue
            try:
                result = future.result()
            except UserError as error:
                errors.append((futures[future], str(error)))
            except requests.RequestException as error:  # its message may hold the token
                errors.append((futures[future], f"The transfer broke off ({type(error).__name__})."))
            else:
                yield futures[future], result
            if len(errors) >= MAX_FAILURE_COUNT:
                for pending_future in futures:
                    pending_future.cancel()
    finally:
        executor.shutdown(cancel_futures=True)


def create_transfer_error(errors: list[tuple[str, str]]) -> UserError:
    """Return one error for `errors`, which are pairs of a student and a message, with a line for each message."""
    names_by_message: dict[str, list[str]] = {}
    for name, message in errors:
        names_by_message.setdefault(message, []).append(name)
    lines = [f"{', '.join(sorted(names))}: {message}" for message, names in names_by_message.items()]
    return UserError("\n".join(lines))
