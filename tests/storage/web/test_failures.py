"""A failed or cut reply is an error that names its cause, and shows no secret of the link."""

import base64
import socket
import sys
import traceback

import numpy as np
import pytest

from dmelm import read
from dmelm.errors import InputError, StorageError

SECRET = "s3cr3t"
X = np.arange(40_000.0).reshape(-1, 4)


@pytest.fixture(autouse=True)
def files(server):
    np.save(server.folder / "x.npy", X)
    np.savetxt(server.folder / "x.csv", X, "%.1f", ",", header="a,b,c,d", comments="")


def with_secrets(url):
    return url.replace("://", f"://me:{SECRET}@") + f"?token={SECRET}"


def failure(kind, url):
    with pytest.raises(kind) as caught:
        read(with_secrets(url)).compute()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("name", ["x.csv", "x.zarr"])
@pytest.mark.parametrize(
    ("status", "kind", "cause"),
    [
        (401, InputError, "401 Unauthorized; it needs a login"),
        (403, InputError, "403 Forbidden"),
        (404, InputError, "404 Not Found"),
        (500, StorageError, "500 Internal Server Error"),
    ],
)
def test_a_status_is_named(server, name, status, kind, cause):
    server.set(refusal=lambda request: status)
    message = failure(kind, f"{server.url}/{name}")
    assert cause in message
    assert f"{server.url}/{name}" in message


def test_a_refused_connection_and_a_silent_server_are_named(monkeypatch):
    monkeypatch.setattr("dmelm.storage.web.client.TIMEOUT_SECONDS", 0.02)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port.getsockname()[1]}/x.csv"
        assert "refused" in failure(StorageError, url)
        port.listen(16)
        assert "did not answer" in failure(StorageError, url)


def test_a_server_that_fails_now_and_then_is_asked_again(server):
    server.set(refusal=lambda request: 503 if len(server.requests) % 2 else None)
    np.testing.assert_array_equal(read(f"{server.url}/x.npy").compute(), X)


def test_a_login_in_the_link_is_sent(server):
    login = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
    server.set(refusal=lambda request: None if request.headers["Authorization"] == login else 401)
    np.testing.assert_array_equal(read(with_secrets(f"{server.url}/x.npy")).compute(), X)


@pytest.mark.parametrize("name", ["x.npy", "x.csv"])
@pytest.mark.parametrize(
    "switches",
    [{}, {"sends_ranges": False}, {"length": "sent"}, {"length": None}],
    ids=["range", "whole", "short range", "range with no length"],
)
def test_a_cut_reply_is_never_data(server, name, switches):
    # Whole lines are cut, so that what is left looks like a table.
    server.set(cut=lambda content: content[:-3200] if len(content) > 2**16 else content, **switches)
    message = failure(StorageError, f"{server.url}/{name}")
    assert "cut short" in message or "were expected" in message


def test_a_file_that_is_replaced_while_it_is_read_gives_no_mixture(server):
    rows = read(f"{server.url}/x.npy")
    np.save(server.folder / "x.npy", -X)
    with pytest.raises(InputError, match="changed on the server"):
        rows.compute()


def test_a_preview_page_is_not_read_as_a_table(server):
    (server.folder / "x.csv").write_text("<!DOCTYPE html>\n<html><body>1,2\n3,4</body></html>")
    assert "is a web page" in failure(InputError, f"{server.url}/x.csv")


def test_a_link_that_cannot_be_split_or_has_lost_its_secret_is_refused(server):
    with pytest.raises(InputError, match="%2F") as caught:
        read(server.url.replace("://", f"://me:{SECRET}/x@") + "/x.csv")
    assert SECRET not in str(caught.value)
    with pytest.raises(InputError, match="put that back"):
        read(f"{server.url}/x.csv?***")
    assert not server.requests


def test_a_glob_says_that_the_server_lists_nothing(server):
    server.set(lists=False)
    assert "nothing that its server lists" in failure(InputError, f"{server.url}/*.csv")


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("x.xlsx", "openpyxl", "xlsx"), ("x.h5", "h5py", "hdf5")]
)
def test_a_missing_extra_is_named(server, monkeypatch, name, module, extra):
    (server.folder / name).write_bytes(b"content")
    monkeypatch.setitem(sys.modules, module, None)
    assert f"needs the extra {extra!r}" in failure(InputError, f"{server.url}/{name}")
