"""What a server says of a file, and fetching its bytes whether or not the server sends ranges."""

import hashlib
import os
import re
import tempfile
import threading
import time
import weakref
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import IO, Any

from dmelm.errors import InputError
from dmelm.storage.web.client import Access, body, content_range, is_encoded, request, wrong_length

FIRST_BYTES = 2**16
# Each of these holds a file descriptor and temporary disk space.
MAX_KEPT_DOWNLOADS = 32
# A file that was last modified further in the future than this is not waited for.
MAX_WAIT_SECONDS = 2
_PAGE_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)


@dataclass(frozen=True)
class Version:
    """One version of a file on a server.

    `checksum` covers its first bytes if the server `sends_ranges`, and else all of them once they
    are downloaded. `age` is the whole seconds since `modified`, by the server's clock.
    """

    size: int | None
    sends_ranges: bool
    etag: str
    modified: str
    age: int | None
    content_type: str
    is_page: bool
    checksum: str = ""

    def stamp(self) -> list[Any] | None:
        """Return what changes whenever the file does, or None if the server gives nothing such."""
        if self.sends_ranges:
            is_strong = bool(self.etag) and not self.etag.startswith("W/")
            is_trusted = is_strong or (self.age is not None and self.age >= 1)
        else:
            is_trusted = bool(self.etag or self.modified)
        return [self.size, self.etag, self.modified, self.checksum] if is_trusted else None


def probe(access: Access, url: str) -> Version:
    """Return the file's version, from a request for its first bytes."""
    with request(access, url, range(FIRST_BYTES)) as reply:
        headers, sent = reply.headers, content_range(reply)
        if is_encoded(url, reply) and reply.status_code == 206:
            # These are ranges of the compressed form, and of no use.
            sent, first = None, b""
        else:
            first = reply.raw.read(FIRST_BYTES, decode_content=is_encoded(url, reply))
        length = headers.get("Content-Length", "")
        has_length = reply.status_code == 200 and length.isdecimal() and not is_encoded(url, reply)
    size = int(length) if has_length else None
    modified, now = (parsedate_tz(headers.get(key, "")) for key in ("Last-Modified", "Date"))
    version = Version(
        size=sent[1] if sent else size,
        sends_ranges=bool(sent),
        etag=headers.get("ETag", ""),
        modified=headers.get("Last-Modified", ""),
        age=mktime_tz(now) - mktime_tz(modified) if modified and now else None,
        content_type=headers.get("Content-Type", "").partition(";")[0].strip().lower(),
        is_page=reply.status_code != 416 and bool(_PAGE_START.match(first)),
    )
    return replace(version, checksum=hashlib.sha256(first).hexdigest()) if sent else version


def settled(access: Access, url: str, version: Version) -> Version:
    """Return the version with all that its stamp needs, which may take a download or a second.

    Last-Modified counts whole seconds, as does the ETag of nginx. A file can be replaced unnoticed
    until the second of its last change has passed, so that is waited for.
    """
    if not version.sends_ranges:
        size, checksum = _download(access, url, os.getpid()).fetch(version)
        return replace(version, size=size, checksum=checksum)
    if version.age is not None and 0 < (wait := 1 - version.age) <= MAX_WAIT_SECONDS:
        time.sleep(wait)
        return probe(access, url)
    return version


def fetch_whole(access: Access, url: str) -> bytes:
    with request(access, url) as reply:
        _require_whole(url, reply)
        return b"".join(body(url, reply))


def fetch_range(access: Access, url: str, version: Version, span: range) -> bytes:
    """Return exactly these bytes of this version of the file."""
    if version.sends_ranges:
        with request(access, url, span) as reply:
            sent = content_range(reply)
            is_resized = reply.status_code == 416 or (sent is not None and sent[1] != version.size)
            if is_resized or _validator(reply) not in ("", version.etag or version.modified):
                raise _changed(url)
            if sent:
                content = b"".join(body(url, reply))
                if len(content) != len(span):
                    raise wrong_length(url, len(content), len(span))
                if sent[0] != span:
                    raise InputError(f"{url} answers with other bytes than those asked for")
                return content
        # A cache may send ranges only of the files that it holds at the moment.
        version = replace(version, checksum="")
    download = _download(access, url, os.getpid())
    download.fetch(version)
    return download.read(span)


def _validator(reply: Any) -> str:
    return str(reply.headers.get("ETag") or reply.headers.get("Last-Modified", ""))


def _require_whole(url: str, reply: Any) -> None:
    if reply.status_code != 200:
        raise InputError(f"{url} answers with a part of the file where all of it was asked for")


def _changed(url: str) -> InputError:
    return InputError(
        f"{url} changed on the server while it was being read; try again, or download it first"
    )


class _Download:
    """A file in temporary storage, which the threads of one process fetch once and then share."""

    def __init__(self, access: Access, url: str) -> None:
        self._access, self._url, self._lock = access, url, threading.Lock()
        self._file: IO[bytes] = tempfile.TemporaryFile(prefix="dmelm-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size, self._checksum = 0, ""

    def fetch(self, version: Version) -> tuple[int, str]:
        """Download this version, unless that is done, and return its size and checksum."""
        with self._lock:
            if not self._checksum:
                self._store(version.size)
        if version.checksum not in ("", self._checksum):
            raise _changed(self._url)
        return self._size, self._checksum

    def read(self, span: range) -> bytes:
        with self._lock:
            self._file.seek(span.start)
            return self._file.read(len(span))

    def _store(self, expected_size: int | None) -> None:
        self._file.seek(0)
        checksum = hashlib.sha256()
        with request(self._access, self._url) as reply:
            _require_whole(self._url, reply)
            for piece in body(self._url, reply):
                self._file.write(piece)
                checksum.update(piece)
        self._size = self._file.truncate()
        if expected_size not in (None, self._size):
            if "Content-Length" in reply.headers:
                raise _changed(self._url)
            raise wrong_length(self._url, self._size, expected_size or 0)
        self._checksum = checksum.hexdigest()


@lru_cache(maxsize=MAX_KEPT_DOWNLOADS)
def _download(access: Access, url: str, _process: int) -> _Download:
    return _Download(access, url)
