import pytest

from dmelm.storage.inputs.files import find_files

from storages import served_bucket


@pytest.mark.slow
def test_a_folder_on_s3_is_listed_in_pages():
    with served_bucket() as bucket:
        for number in range(1010):
            bucket.put(f"rows/day={number % 7}/{number}.csv", b"a\n1\n")
        requests = []
        with bucket.failing(requests.append):
            files = find_files("s3://data/rows")
            files.fingerprint()
    assert len(files.members) == 1010
    assert 2 <= len(requests) <= 6, requests
