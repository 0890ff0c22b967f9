"""Work is reused only if the server shows that its file is unchanged."""

import os
import time

import numpy as np
import pandas as pd
import pytest
import zarr

from dmelm import load, read
from dmelm.storage.inputs.files import find_files

from helpers import LOCAL, command, refusal, summary_of

SECRET = "s3cr3t"
SERVERS = {
    "etag": {},
    "http.server": {"plain": True},
    "no stamp": {"stamps": ()},
    "weak etag": {"stamps": (), "headers": {"ETag": 'W/"1"'}},
}
A = np.random.default_rng(0).uniform(1, 4, (120, 3)).round(3)


def publish(server, column):
    """Write a table whose target is one of its columns. Its size and its time never differ."""
    table = pd.DataFrame(A, columns=list("abc")).assign(y=A[:, column])
    table.to_csv(path := server.folder / "t.csv", index=False, float_format="%.3f")
    os.utime(path, (1e9, 1e9))
    return table


@pytest.mark.filterwarnings("ignore:the server does not tell")
@pytest.mark.parametrize("kind", SERVERS)
def test_read_parses_a_replaced_file_again(server, tmp_path, kind):
    server.set(**SERVERS[kind])
    for column in (0, 0, 1):
        table = publish(server, column)
        found = read(f"{server.url}/t.csv", store=tmp_path / "store").compute()
        np.testing.assert_array_equal(found, table)
    n_copies = len(list(tmp_path.glob("store/*.parquet")))
    assert n_copies == (2 if kind in ("etag", "http.server") else 3)


def test_a_file_that_is_replaced_within_a_second_has_another_fingerprint(server):
    """Both versions have one size and the same first bytes, so only the time can tell."""
    server.set(stamps=("Last-Modified",))
    rows, url = np.zeros((5000, 4)), f"{server.url}/x.npy"
    # The clock of a file system may lag behind the server's by a few milliseconds.
    time.sleep((0.05 - time.time()) % 1)
    np.save(server.folder / "x.npy", rows)
    first = find_files(url)
    assert not first.notices
    rows[-1] = 1
    np.save(server.folder / "x.npy", rows)
    assert find_files(url).fingerprint() != first.fingerprint()


def test_a_link_that_is_signed_again_has_the_same_fingerprint(server):
    publish(server, 0)
    first, second = (find_files(f"{server.url}/t.csv?sig={at}").fingerprint() for at in (1, 2))
    assert first == second


def test_a_zarr_folder_is_never_taken_to_be_unchanged(server):
    zarr.save_array(server.folder / "x.zarr", A)
    first, second = (find_files(f"{server.url}/x.zarr") for _ in range(2))
    assert first.fingerprint() != second.fingerprint()
    assert "no earlier work is reused" in first.notices[0]


@pytest.mark.parametrize("kind", [pytest.param("http.server", marks=pytest.mark.slow), "no stamp"])
def test_fit_and_apply_use_the_new_rows(server, tmp_path, kind):
    server.set(**SERVERS[kind])
    url, run, out = f"{server.url}/t.csv", tmp_path / "run", tmp_path / "out.zarr"
    fit = ("fit", url, "--target", "y", "--out", run, "--model", "elm", "--hidden", 20, *LOCAL)
    apply = ("apply", run, url, "--out", out, "--keep", "y", *LOCAL)
    publish(server, 0)
    summary_of(*fit)
    summary_of(*apply)
    table = publish(server, 1)
    assert "--overwrite" in refusal(*apply)
    summary_of(*apply, "--overwrite")
    np.testing.assert_array_equal(np.array(read(out, "y")).astype(float), table.y)
    assert "differs in its input" in refusal(*fit)
    summary_of(*fit, "--overwrite")
    assert np.corrcoef(load(run).predict(table[list("abc")]), table.y)[0, 1] > 0.95


def test_embed_uses_the_new_rows_and_keeps_no_secret(server, tmp_path, rng):
    def unless_signed(request):
        is_signed = request.path.endswith(SECRET) and "Authorization" in request.headers
        return None if is_signed else 403

    server.set(stamps=(), refusal=unless_signed)
    link = server.url.replace("://", f"://me:{SECRET}@") + "/{}.npy?token=" + SECRET
    run, plane = tmp_path / "run", rng.uniform(size=(200, 2)) @ rng.normal(size=(2, 3))
    embed = ("embed", link.format("x"), "--color-by", link.format("y"), "--out", run)
    embed += ("--layout", "isomap", *LOCAL)
    np.save(server.folder / "y.npy", plane[:, 0])
    np.save(server.folder / "x.npy", plane)
    summary_of(*embed)
    np.save(server.folder / "x.npy", rows := rng.permutation(plane))
    refused, replaced = command(*embed), command(*embed, "--overwrite")
    assert (refused.exit_code, replaced.exit_code) == (2, 0)
    embedding = np.array(read(run / "embedding.zarr"))
    distances = [np.linalg.norm(points - points[0], axis=1) for points in (embedding, rows)]
    assert np.corrcoef(*distances)[0, 1] > 0.95
    assert "no earlier work is reused" in " ".join(replaced.output.split())
    assert SECRET not in refused.output + replaced.output
    files = [path for path in run.rglob("*") if path.is_file()]
    assert not [path.name for path in files if SECRET.encode() in path.read_bytes()]
    server.set(lists=False, refusal=lambda request: None)
    (tmp_path / "served/run").symlink_to(run)
    np.testing.assert_array_equal(read(f"{server.url}/run/embedding.zarr"), embedding)
