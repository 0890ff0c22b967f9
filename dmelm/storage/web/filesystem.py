"""A web server as a read-only fsspec file system, and paths on it that hold no secret as text."""

import html
import re
from contextlib import suppress
from ipaddress import IPv6Address
from typing import Any, Self
from urllib.parse import quote, unquote, urljoin, urlsplit

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem  # type: ignore[import-untyped]
from upath import UPath
from upath.implementations.http import HTTPPath

from dmelm.errors import HIDDEN, InputError
from dmelm.storage.retries import retried
from dmelm.storage.web import downloads
from dmelm.storage.web.client import Access, ForbiddenError
from dmelm.storage.web.downloads import Version

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
# An open file fetches blocks of this size, and keeps a few: HDF5 and zip files jump back and forth.
BLOCK_BYTES, KEPT_BLOCKS = 2**21, 8
_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*["']([^"']*)""", re.IGNORECASE)


def is_web(path: object) -> bool:
    return str(path).lower().startswith(("http://", "https://"))


def web_path(link: object) -> UPath:
    """Return the path of an http(s) link. Its text has no login, query or fragment."""
    if isinstance(link, WebPath):
        return link
    try:
        parts = urlsplit(str(link))
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        # No part of it is quoted, since there is no telling which part is the password.
        raise InputError(
            "a URL has no valid host and port; in a password, write / ? and # as %2F %3F and %23"
        )
    if HIDDEN in (parts.query, parts.username):
        raise InputError(
            f"{link} was recorded with {HIDDEN} in the place of its login or query; put that back"
        )
    login = None
    if parts.username is not None:
        login = (unquote(parts.username), unquote(parts.password or ""))
    # fsspec would take `::` for a chain of file systems.
    host, path = parts.netloc.rpartition("@")[2], parts.path.rstrip("/").replace("::", "%3A%3A")
    if "::" in host:
        host = host.lower().replace(str(parts.hostname), IPv6Address(parts.hostname).exploded)
    url = f"{parts.scheme}://{host}{path}"
    return WebPath(url, protocol=parts.scheme, server=WebServer(Access(parts.query, login)))


def text_with_secrets(path: UPath) -> str:
    """Return text that opens any path again. Unlike `str`, it keeps a link's login and query."""
    if not isinstance(path, WebPath):
        return str(path)
    text, access = str(path), path.fs.access
    if access.login:
        login = ":".join(quote(part, safe="") for part in access.login)
        text = text.replace("://", f"://{login}@", 1)
    return f"{text}?{access.query}" if access.query else text


class WebServer(AbstractFileSystem):  # type: ignore[misc]
    """The files below one link. Every request is tried again after a fault.

    It remembers the version of each file that it has seen, and takes those along to the workers.
    So all of them read one version, or fail.
    """

    protocol = ("http", "https")
    cachable = False

    def __init__(self, access: Access, versions: dict[str, Version] | None = None) -> None:
        super().__init__()
        self.access, self._versions = access, versions or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return WebServer, (self.access, dict(self._versions))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WebServer) and self.access == other.access

    def __hash__(self) -> int:
        return hash(self.access)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rstrip("/")

    def unstrip_protocol(self, name: str) -> str:
        return name

    def version(self, url: str) -> Version:
        """Return the version of a file that was seen first, with its size."""
        if url not in self._versions:
            found = retried(url, downloads.probe, self.access, url)
            if found.size is None:
                found = retried(url, downloads.settled, self.access, url, found)
            self._versions[url] = found
        return self._versions[url]

    def stamp(self, url: str) -> list[Any] | None:
        """Return what changes whenever the file does, or None. Call it before reading the file."""
        found = retried(url, downloads.settled, self.access, url, self.version(url))
        self._versions[url] = found
        return found.stamp()

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        url = path.rstrip("/")
        try:
            found = self.version(url)
            if found.is_page and not url.lower().endswith((".html", ".htm")):
                if self._is_folder(url):
                    return {"name": url, "type": "directory", "size": 0}
                raise InputError(
                    f"{url} is a web page, such as a preview or a login form; "
                    "give the link that downloads the file itself"
                )
        except (FileNotFoundError, ForbiddenError):
            # A server need not know of a folder, or allow a look into it.
            if url.endswith(ZARR_MARKERS) or not self._is_folder(url):
                raise
            return {"name": url, "type": "directory", "size": 0}
        return {"name": url, "type": "file", "size": found.size, "mime": found.content_type}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        """Return what a folder's page links to inside that folder, with no sizes."""
        folder, found = path.rstrip("/") + "/", {}
        page = self._content_if_readable(folder).decode(errors="replace")
        for link in _LINK.findall(page):
            target = re.split("[?#]", urljoin(folder, html.unescape(link)))[0]
            name = target.removeprefix(folder).removesuffix("/")
            if target.startswith(folder) and name and "/" not in name:
                kind = "directory" if target.endswith("/") else "file"
                found[folder + name] = {"name": folder + name, "type": kind, "size": None}
        return list(found.values() if detail else found)

    def zarr_marker(self, url: str) -> str | None:
        """Return the name of the file that makes this folder a zarr array or group, if any."""
        for marker in ZARR_MARKERS:
            if self._content_if_readable(f"{url}/{marker}").lstrip().startswith(b"{"):
                return marker
        return None

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        if start is None and end is None:
            return retried(path, downloads.fetch_whole, self.access, path)
        found = self.version(path)
        span = range(found.size or 0)[start:end]
        if not span:
            return b""
        return retried(path, downloads.fetch_range, self.access, path, found, span)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        if mode != "rb":
            raise InputError(f"cannot write to {path}: an http(s) URL can only be read")
        caching = {"cache_type": "blockcache", "cache_options": {"maxblocks": KEPT_BLOCKS}}
        return _WebFile(self, path, mode, BLOCK_BYTES, size=self.version(path).size, **caching)

    def _is_folder(self, url: str) -> bool:
        # What a server answers to these guesses must not hide what it answered for `url` itself.
        with suppress(InputError):
            return bool(self.zarr_marker(url) or self.ls(url))
        return False

    def _content_if_readable(self, url: str) -> bytes:
        with suppress(FileNotFoundError, ForbiddenError):
            return self.cat_file(url)
        return b""


class _WebFile(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        return bytes(self.fs.cat_file(self.path, start, end))


class WebPath(HTTPPath):
    """A URL on a `WebServer`, which is its storage option `server`."""

    def __new__(cls, *_: Any, **__: Any) -> Self:
        # UPath would pick the class that is registered for http, which other libraries rely on.
        return object.__new__(cls)

    @property
    def fs(self) -> Any:
        return self.storage_options["server"]
