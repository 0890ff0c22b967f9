"""Matrix Market files, as 10x Genomics, GEO and SciPy write them."""

import gzip
import io

import numpy as np
import pytest
import scipy.io
from scipy import sparse

import dmelm
from dmelm.errors import InputError
from dmelm.stages.preprocessing.sparse_copies import by_rows
from dmelm.storage.inputs import matrix_market
from dmelm.storage.inputs.files import find_files
from dmelm.storage.inputs.opening import open_array
from dmelm.storage.work import WorkStore

COUNTS = np.random.default_rng(0).poisson(0.6, (30, 12)) * (np.arange(30) % 29 > 0)[:, None]
SYMBOLS = [f"G{place % 11}" for place in range(12)]
UNIQUE = (*SYMBOLS[:11], "G0-1")
SMALL = "%%MatrixMarket matrix coordinate integer general\n% note\n3 2 3\n1 1 5\n3 1 7\n2 2 9\n"
BARE = pytest.mark.filterwarnings("ignore:.*has no files of features")


def market_text(matrix, **options):
    stream = io.BytesIO()
    scipy.io.mmwrite(stream, matrix, **options)
    return stream.getvalue()


def write_sample(folder, counts=COUNTS, name="{}", genes="features", suffix=".gz", by_cell=True):
    folder.mkdir(parents=True, exist_ok=True)
    matrix = (sparse.csc_array if by_cell else sparse.csr_array)(counts.T)
    kind = "\tGene Expression" if genes == "features" else ""
    contents = {
        "matrix": market_text(matrix),
        genes: "".join(f"E{at}\t{gene}{kind}\n" for at, gene in enumerate(SYMBOLS)).encode(),
        "barcodes": "".join(f"AC{row}-1\n" for row in range(len(counts))).encode(),
    }
    for key, content in contents.items():
        path = folder / (name.format(key) + (".mtx" if key == "matrix" else ".tsv") + suffix)
        path.write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"genes": "genes", "suffix": ""},
        {"name": "GSM12_liver_{}", "by_cell": False},
        {"name": "GSM12_{}_liver"},
    ],
)
def test_a_folder_gives_cells_by_genes_with_their_names(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(matrix_market, "PIECE_TEXT_BYTES", 100)
    write_sample(tmp_path, **layout)
    for path in (tmp_path, *tmp_path.glob("*.mtx*")):
        opened = dmelm.read(path)
        np.testing.assert_array_equal(opened.compute(), COUNTS)
        assert opened.feature_axes[0].labels == UNIQUE
    source = open_array(find_files(tmp_path))
    assert source.axis(0).labels[:2] == ("AC0-1", "AC1-1")
    np.testing.assert_array_equal(source[4:9, 2:5], COUNTS[4:9, 2:5])


def test_the_copy_is_made_once_and_again_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(matrix_market, "PIECE_TEXT_BYTES", 100)
    write_sample(tmp_path / "in", by_cell=False)
    source, store = open_array(find_files(tmp_path / "in")), WorkStore.open(tmp_path / "work")
    by_rows(source, store, "key")
    [copy] = (tmp_path / "work").glob("*.zip")
    copy.write_bytes(copy.read_bytes()[:-40])
    by_rows(source, store, "key")
    (tmp_path / "in" / "matrix.mtx.gz").unlink()
    copied = by_rows(source, store, "key")
    assert copied.count_entries().tolist() == np.count_nonzero(COUNTS, axis=1).tolist()
    blocks = copied.lazy_sparse(300)
    assert blocks.numblocks[0] > 4
    np.testing.assert_array_equal(blocks.compute().toarray(), COUNTS)


@pytest.mark.parametrize("is_nested", [False, True])
def test_samples_are_joined_and_named(tmp_path, is_nested):
    for sample, counts in (("s1", COUNTS[:10]), ("s10", COUNTS[10:])):
        if is_nested:
            write_sample(tmp_path / sample / "outs" / "filtered_feature_bc_matrix", counts)
        else:
            write_sample(tmp_path, counts, sample + "_{}")
    np.testing.assert_array_equal(dmelm.read(tmp_path).compute(), COUNTS)
    assert open_array(find_files(tmp_path), "sample")[:].tolist() == ["s1"] * 10 + ["s10"] * 20


def test_samples_may_share_a_file_of_genes_with_any_separator(tmp_path):
    for sample, counts in (("GSM1", COUNTS[:10]), ("GSM2", COUNTS[10:])):
        write_sample(tmp_path, counts, sample + "_{}", suffix="")
        genes = (tmp_path / f"{sample}_features.tsv").replace(tmp_path / "GSE9_features.tsv")
    genes.write_text(genes.read_text().replace("\t", ";"))
    assert dmelm.read(tmp_path).feature_axes[0].labels == UNIQUE


def test_raw_and_filtered_cells_are_not_joined(tmp_path):
    for name in ("raw_feature_bc_matrix", "filtered_feature_bc_matrix"):
        write_sample(tmp_path / name)
    with pytest.raises(InputError, match="two matrices of the same cells"):
        dmelm.read(tmp_path)


def test_the_counts_of_names_tell_which_way_round_the_matrix_is(tmp_path):
    write_sample(tmp_path, suffix="")
    (tmp_path / "matrix.mtx").write_bytes(market_text(sparse.coo_array(COUNTS)))
    np.testing.assert_array_equal(dmelm.read(tmp_path).compute(), COUNTS)
    (tmp_path / "barcodes.tsv").write_text("A\nB\n")
    with pytest.raises(InputError, match=r"30 by 12.*barcodes.tsv has 2;"):
        dmelm.read(tmp_path)


@BARE
@pytest.mark.parametrize(
    ("matrix", "options"),
    [
        (sparse.coo_array(COUNTS / 7), {}),
        (COUNTS / 7, {}),
        (sparse.coo_array(COUNTS.T @ COUNTS), {"symmetry": "symmetric"}),
        (sparse.coo_array(COUNTS), {"field": "pattern"}),
    ],
)
def test_a_bare_file_reads_as_scipy_reads_it(tmp_path, monkeypatch, matrix, options):
    monkeypatch.setattr(matrix_market, "PIECE_TEXT_BYTES", 300)
    (path := tmp_path / "a.mtx").write_bytes(market_text(matrix, **options))
    expected = sparse.csr_array(scipy.io.mmread(path)).toarray()
    np.testing.assert_array_equal(dmelm.read(path).compute(), expected)
    flipped = dmelm.read(path, feature_axes=[0]).sparse_blocks
    np.testing.assert_array_equal(flipped.compute().toarray(), expected.T)


@BARE
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALL.replace("\n", "\r\n"),
        SMALL.rstrip(),
        SMALL.replace("\n", " \n\n  \n"),
        SMALL.replace(" ", "\t") + "% the end\n",
    ],
)
def test_other_spellings_give_the_same_matrix(tmp_path, text):
    (path := tmp_path / "a.mtx").write_bytes(text.encode())
    assert dmelm.read(path).compute().tolist() == [[5, 0], [0, 9], [7, 0]]


@BARE
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must start like"),
        (SMALL[:-6], "declares 3 entries but holds 2"),
        (SMALL + "1 2 1\n", "declares 3 entries but holds 4"),
        (SMALL.replace("3 1 7", "4 1 7"), "line 5: Row index out of bounds"),
        (SMALL.replace("3 1 7", "3 1 7,5"), "line 5 of .* but it is '3 1 7,5'"),
        (SMALL.replace("3 1 7", "3 1 7.5"), "declares integers but holds 7.5"),
        (SMALL.replace("integer", "complex"), "must start like"),
        (SMALL.replace("3 2 3", "3 2"), "line 3 of .* must give the numbers"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "a.mtx").write_text(text)
    with pytest.raises(InputError, match=message):
        dmelm.read(path)
