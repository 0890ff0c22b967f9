"""Everything on a real S3 server, on loopback."""

import json

import numpy as np
import pandas as pd
import pytest
import s3fs

from dmelm import datasets, load, read
from dmelm.errors import InputError
from dmelm.storage import claim
from dmelm.storage.paths import absolute

from helpers import LOCAL, assert_same, refusal, summary_of
from processes import ENVIRONMENT, finished
from storages import SECRET, served_bucket

pytestmark = pytest.mark.slow

X = datasets.s_curve(300)[0]
QUICK = ("--layout", "ltsa", "--neighbors", "10", "--members", "1")


@pytest.fixture(scope="module")
def bucket():
    with served_bucket() as storage:
        yield s3fs.S3FileSystem(use_listings_cache=False), storage.settings


def test_embed_apply_and_load_give_what_they_do_on_disk(bucket, tmp_path):
    files, settings = bucket
    np.save(tmp_path / "rows.npy", X)
    files.put_file(tmp_path / "rows.npy", "data/rows.npy")
    for place in (0, 1):
        text = pd.DataFrame(X[150 * place :][:150], columns=list("abc")).to_csv(index=False)
        files.pipe(f"data/new/part{place}.csv", text.encode())
    summary_of("embed", tmp_path / "rows.npy", "--out", tmp_path / "run", *QUICK, *LOCAL)
    expected = read(tmp_path / "run/embedding.zarr").compute()

    embed = ("embed", "s3://data/rows.npy", "--out", "s3://data/run", *QUICK)
    result = finished("dmelm", *embed, env=ENVIRONMENT | settings)
    assert result.returncode == 0, result.stderr
    assert_same(expected, read("s3://data/run/embedding.zarr"))
    assert_same(expected, load("s3://data/run").transform(X))
    assert summary_of(*embed, *LOCAL)["timings"]["apply"]["reused"] == 1
    assert summary_of("info", "s3://data/run", "--verify")["verified"]
    for name in ("out.parquet", "out.zarr", "out.npy"):
        summary_of(
            "apply", "s3://data/run", "s3://data/new/*.csv", "--out", f"s3://data/{name}", *LOCAL
        )
        assert_same(expected, read(f"s3://data/{name}").compute())

    stored = files.cat("data/run", recursive=True, on_error="omit")
    assert json.loads(stored["data/run/run.json"])["status"] == "complete"
    assert not any(SECRET.encode() in own for own in [*stored.values(), result.stderr.encode()])
    assert not [name for name in files.find("data") if "/." in name]


def test_a_url_with_a_credential_or_no_object_is_refused(bucket, tmp_path):
    message = refusal("embed", f"s3://tester:{SECRET}@data/rows.npy", "--out", tmp_path / "run")
    assert "in the environment" in message
    assert SECRET not in message
    assert "does not exist" in refusal("embed", "s3://data/typo.npy", "--out", tmp_path / "run")


def test_a_live_lease_refuses_and_a_dead_one_does_not(bucket, monkeypatch):
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.2)
    folder = absolute("s3://data/claimed")
    with (
        claim.claiming(folder),
        pytest.raises(InputError, match="another run"),
        claim.claiming(folder),
    ):
        pass
    bucket[0].pipe("data/claimed/.claim", b"left by a dead run")
    with claim.claiming(folder):
        assert bucket[0].cat("data/claimed/.claim") != b"left by a dead run"
