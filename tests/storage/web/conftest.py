"""A web server on loopback, with switches for the ways in which real ones differ."""

import gzip
import hashlib
import re
import threading
from email.utils import formatdate
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from dmelm.storage import retries


class Handler(SimpleHTTPRequestHandler):
    """Folders are served by `http.server` itself, and so are files if the server is `plain`."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, file = self.server, Path(self.translate_path(self.path))
        server.requests.append((self.path, self.headers.get("Range")))
        if status := server.refusal(self):
            self.send_error(status)
        elif not (file.is_file() or (file.is_dir() and server.lists)):
            self.send_error(server.status_of_absent)
        elif file.is_dir() or server.plain:
            super().do_GET()
        else:
            self.send_file(server, file)

    def send_file(self, server, file):
        content = file.read_bytes()
        stamps = {
            "ETag": f'"{hashlib.sha256(content).hexdigest()}"',
            "Last-Modified": formatdate(file.stat().st_mtime, usegmt=True),
        }
        status, headers = 200, {name: stamps[name] for name in server.stamps} | server.headers
        if server.compresses:
            content, headers["Content-Encoding"] = gzip.compress(content, mtime=0), "gzip"
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and server.sends_ranges:
            size, start = len(content), int(asked[1])
            content = content[start : int(asked[2]) + 1]
            status = 206 if content else 416
            headers["Content-Range"] = f"bytes {start}-{start + len(content) - 1}/{size}"
        sent = server.cut(content)
        if server.length:
            headers["Content-Length"] = len(content if server.length == "whole" else sent)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(sent)


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    plain = compresses = False
    sends_ranges = lists = True
    stamps, length, status_of_absent = ("ETag",), "whole", 404

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.headers = [], {}
        self.refusal, self.cut = lambda request: None, lambda content: content

    def set(self, **switches):
        vars(self).update(switches)

    def handle_error(self, *_):
        """A client may hang up once it has the first bytes."""


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0.001)
    (folder := tmp_path / "served").mkdir()
    with Server(folder) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()
