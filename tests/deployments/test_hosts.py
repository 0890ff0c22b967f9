import numpy as np
import pytest

from dmelm import read

from helpers import assert_same
from processes import CLUSTER_FOLDER, finished, tls_cluster, tls_flags

pytestmark = pytest.mark.slow


def test_a_tls_cluster_on_three_hosts_serves_only_its_own_clients(roll, roll_model, tmp_path):
    np.save(tmp_path / "rows.npy", roll[0])
    finished(CLUSTER_FOLDER / "hosts/make_certificates.sh", tmp_path / "other", check=True)
    with tls_cluster(tmp_path) as (machines, joining):
        embed = (*machines[0], "dmelm", "embed", tmp_path / "rows.npy", "--out", tmp_path / "run")
        # It trusts the right authority, so only the scheduler can be the one that refuses.
        stranger = (*joining[:2], *tls_flags(tmp_path / "other", authority=tmp_path / "certs"))
        for flags in (stranger, ("--scheduler", "tcp://10.77.0.1:8786"), joining[:2]):
            refused = finished(*embed, *flags)
            assert (refused.returncode, refused.stderr.count("\n")) == (2, 1), refused.stderr
            assert "cannot join the scheduler" in refused.stderr
        assert not (tmp_path / "run").exists()
        admitted = finished(*embed, *joining)
    assert admitted.returncode == 0, admitted.stderr
    assert_same(roll_model.transform(roll[0]), read(tmp_path / "run/embedding.zarr"))
