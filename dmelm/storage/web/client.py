"""Requests to a web server, whose replies are checked and whose failures name their cause.

fsspec's own client is not used: it calls every failure "file not found", takes a whole file for
the range that it asked for, and quotes tokens in its errors.
"""

import errno
import os
import re
import ssl
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from http.client import responses
from typing import Any

from dmelm.errors import InputError

# How long a server may stay silent. A large reply may take any time, as long as it keeps coming.
TIMEOUT_SECONDS = 30
PIECE_BYTES = 2**20
REQUESTS_AT_ONCE = 16
_TEMPORARY_STATUSES = (408, 425, 429)
_HINTS = {
    401: "it needs a login, which you can give in ~/.netrc or as https://user:password@host/",
    403: "check your access to it, and that a signed link is whole and has not expired",
}


class ForbiddenError(InputError):
    """The server answered 403. A bucket that may not be listed says so of a missing file too."""


@dataclass(frozen=True)
class Access:
    """The secret parts of a link, which go with every request below it and are never shown.

    `opening` differs each time that a link is opened, so that nothing cached outlives its use.
    """

    query: str = field(default="", repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)
    opening: str = field(default_factory=lambda: uuid.uuid4().hex)


@contextmanager
def request(access: Access, url: str, span: range | None = None) -> Iterator[Any]:
    """Yield the reply to a GET of the file, or of these bytes of it, before its body is read.

    A missing file raises FileNotFoundError, a failure that may pass raises another OSError, and
    any other refusal raises InputError. HEAD is never sent, since a signed link allows only GET.
    """
    import requests
    import urllib3

    headers = {"Accept-Encoding": "identity", "Cache-Control": "no-cache"}
    if span is not None:
        headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
    target = f"{url}?{access.query}" if access.query else url
    try:
        with _session(os.getpid()).get(
            target, headers=headers, auth=access.login, stream=True, timeout=TIMEOUT_SECONDS
        ) as reply:
            _check_status(url, reply.status_code)
            yield reply
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        # The libraries' own messages quote the query, so they are left out of the traceback.
        raise _explained(url, error) from None


def body(url: str, reply: Any) -> Iterator[bytes]:
    """Yield the file's content. urllib3 raises if it is shorter than the reply declared."""
    yield from reply.raw.stream(PIECE_BYTES, decode_content=is_encoded(url, reply))


def is_encoded(url: str, reply: Any) -> bool:
    """Return whether the reply is a compressed form of the file. A `.gz` file is not unpacked."""
    encoding = reply.headers.get("Content-Encoding", "identity").lower()
    return encoding != "identity" and not url.lower().endswith(".gz")


def content_range(reply: Any) -> tuple[range, int] | None:
    """Return the bytes that a partial reply says it holds, and the size of the whole file."""
    found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", reply.headers.get("Content-Range", "").strip())
    if reply.status_code != 206 or not found:
        return None
    first, last, size = map(int, found.groups())
    return range(first, last + 1), size


def wrong_length(url: str, n_sent: int, n_expected: int) -> OSError:
    reason = f"the server sent {n_sent:,} bytes where {n_expected:,} were expected"
    return OSError(errno.EIO, reason, url)


@cache
def _session(_process: int) -> Any:
    """Return this process's open connections. A forked child must not share its parent's."""
    import requests

    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=4 * REQUESTS_AT_ONCE))
    return session


def _check_status(url: str, status: int) -> None:
    # 416 answers a request for the first bytes of an empty file.
    if status in (200, 206, 416):
        return
    reason = f"the server answered {status} {responses.get(status, '')}".strip()
    if status in (404, 410):
        raise FileNotFoundError(errno.ENOENT, f"it does not exist ({reason})", url)
    if status >= 500 or status in _TEMPORARY_STATUSES:
        raise OSError(errno.EIO, reason, url)
    kind = ForbiddenError if status == 403 else InputError
    raise kind(f"cannot read {url}: {reason}; {_HINTS.get(status, 'check the link')}")


def _explained(url: str, error: Exception) -> Exception:
    """Return an error that gives the innermost cause of a failed request."""
    causes: list[BaseException] = [error]
    while inner := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(inner)
    for cause in causes:
        name = type(cause).__name__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return InputError(
                f"cannot read {url}: its certificate is not trusted ({cause.verify_message}); "
                "name a private authority's certificate in REQUESTS_CA_BUNDLE"
            )
        if name == "TooManyRedirects":
            return InputError(f"cannot read {url}: the server redirects in a circle")
        if name in ("InvalidURL", "InvalidSchema"):
            return InputError(f"cannot read {url}: it is not a valid URL, or redirects to none")
        if name in ("IncompleteRead", "InvalidChunkLength") or "prematurely" in str(cause):
            return OSError(errno.EIO, "the server's reply was cut short", url)
        if isinstance(cause, TimeoutError):
            reason = f"the server did not answer for {TIMEOUT_SECONDS} seconds"
            return OSError(errno.ETIMEDOUT, reason, url)
        if isinstance(cause, OSError) and cause.strerror:
            return OSError(errno.EIO, cause.strerror, url)
    return OSError(errno.EIO, f"the request failed ({type(causes[-1]).__name__})", url)
