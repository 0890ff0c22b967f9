"""Matrix Market files, with the names of genes and cells that 10x Genomics puts beside them."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.matrix_names import Names, names_beside, sample_of
from dmelm.storage.inputs.scattered_matrices import scattered_fields
from dmelm.storage.inputs.source import DEFAULT_ARRAY, Source, pick_array
from dmelm.storage.inputs.text_files import opened_text

SAMPLE, BARCODES = "obs/sample", "obs/barcode"
# About two million entries.
PIECE_TEXT_BYTES = 2**25
BANNER = re.compile(
    r"%%?matrixmarket\s+matrix\s+(coordinate|array)\s+(real|double|integer|pattern)\s+"
    r"(general|symmetric|skew-symmetric)"
)
# SciPy's parser ignores what follows a number, so it would read "1,5" as 1.
STRAY = re.compile(rb"[^-+.\d\seE]")
USUAL_BYTES = b"0123456789 \n\r\t.-+eE"
WORDS_FOR_NUMBERS = re.compile(rb"\b(nan|inf|infinity)\b", re.IGNORECASE)
NO_ENTRY = re.compile(rb"^[ \t\r]*(%[^\n]*)?\n", re.MULTILINE)
# Cell Ranger notes this in the header, and always writes genes by cells.
CELL_RANGER_MARK = "metadata_json"


@dataclass(frozen=True)
class MarketHeader:
    """What a file declares in its first `n_lines`, which take `n_bytes`."""

    layout: str
    field: str
    symmetry: str
    shape: tuple[int, int]
    n_entries: int
    n_lines: int
    n_bytes: int
    is_from_cell_ranger: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64 if self.field in ("integer", "pattern") else np.float64)


def open_matrix_market(path: UPath, name: str | None) -> Source:
    """Return the matrix with a cell in each row, or its cells' barcodes or sample."""
    header, (genes, cells) = _header(path), names_beside(path)
    is_flipped = _has_cells_as_columns(path, header, genes, cells)
    shape = header.shape[::-1] if is_flipped else header.shape
    name = pick_array(path, {DEFAULT_ARRAY: 2, SAMPLE: 1} | ({BARCODES: 1} if cells else {}), name)
    if name != DEFAULT_ARRAY:
        labels = cells.labels if cells and name == BARCODES else [sample_of(path)] * shape[0]
        return _labels(path, name, labels, "obs")
    named = {axis: names for axis, names in (("obs", cells), ("var", genes)) if names}
    doubts = genes.doubts if genes else ()
    if not named and not is_flipped:
        doubts = (
            f"{path.name} has no files of features and barcodes beside it, so its {shape[0]:,} "
            "rows are the samples; if its columns are, add --feature-axes 0",
        )
    pieces = partial(_pieces, path, header, is_flipped)
    return Source(
        path,
        name,
        axes=("obs", "var") if named else (),
        coordinates={axis: _labels(path, axis, names.labels) for axis, names in named.items()},
        linked=tuple(names.path for names in named.values()),
        doubts=doubts,
        **scattered_fields(pieces, shape, header.dtype, header.n_entries),
    )


def _labels(path: UPath, name: str, labels: list[str], *axes: str) -> Source:
    values = np.array(labels, object)
    return Source(path, name, values.shape, values.dtype, values.__getitem__, axes=axes)


def _has_cells_as_columns(
    path: UPath, header: MarketHeader, genes: Names | None, cells: Names | None
) -> bool:
    """Return which way round the matrix is, by the counts of names. 10x's way wins a tie."""
    if not (genes or cells):
        return header.is_from_cell_ranger
    for is_flipped, shape in ((True, header.shape), (False, header.shape[::-1])):
        pairs = zip((genes, cells), shape, strict=True)
        if all(names is None or len(names.labels) == size for names, size in pairs):
            return is_flipped
    counts = (f"{names.path.name} has {len(names.labels):,}" for names in (genes, cells) if names)
    raise InputError(
        f"{path} is a matrix of {header.shape[0]:,} by {header.shape[1]:,}, which needs one line "
        f"for each feature and each barcode, but {' and '.join(counts)}; remove any header line, "
        "or get the files of this matrix"
    )


def _header(path: UPath) -> MarketHeader:
    with opened_text(path) as raw, io.BufferedReader(raw) as stream:
        lines = [stream.readline(1024)]
        first = lines[0].decode("utf-8-sig", "replace").strip()
        if not (banner := BANNER.fullmatch(first.lower())):
            raise InputError(
                f"{path} must start like '%%MatrixMarket matrix coordinate real general', with "
                f"real, integer or pattern values, but it starts with {first[:60]!r}"
            )
        while lines[-1] and (len(lines) == 1 or NO_ENTRY.fullmatch(lines[-1])):
            lines.append(stream.readline())
    sizes = lines[-1].split()
    if len(sizes) != (3 if banner[1] == "coordinate" else 2) or not all(map(bytes.isdigit, sizes)):
        raise InputError(
            f"line {len(lines)} of {path} must give the numbers of rows, columns and entries, "
            f"but it is {lines[-1][:60].decode(errors='replace').strip()!r}"
        )
    n_rows, n_columns, *count = map(int, sizes)
    return MarketHeader(
        layout=banner[1],
        field=banner[2],
        symmetry=banner[3],
        shape=(n_rows, n_columns),
        n_entries=count[0] if count else n_rows * n_columns,
        n_lines=len(lines),
        n_bytes=sum(map(len, lines)),
        is_from_cell_ranger=any(CELL_RANGER_MARK.encode() in line for line in lines),
    )


def _pieces(path: UPath, header: MarketHeader, is_flipped: bool) -> Iterator[sparse.coo_array]:
    n_lines, n_entries = header.n_lines, 0
    for text in _whole_lines(path, header):
        piece, count = _parsed(path, header, text, n_lines)
        n_lines, n_entries = n_lines + text.count(b"\n"), n_entries + count
        yield piece.T if is_flipped else piece
    if header.layout == "coordinate" and n_entries != header.n_entries:
        raise InputError(
            f"{path} declares {header.n_entries:,} entries but holds {n_entries:,}; "
            "it may be cut short or damaged"
        )


def _whole_lines(path: UPath, header: MarketHeader) -> Iterator[bytes]:
    """Yield the text below the header in parts. A dense matrix gives no places, so it is one."""
    with opened_text(path) as raw, io.BufferedReader(raw) as stream:
        stream.read(header.n_bytes)
        while text := stream.read(PIECE_TEXT_BYTES if header.layout == "coordinate" else -1):
            text += stream.readline()
            yield text if text.endswith(b"\n") else text + b"\n"


def _parsed(
    path: UPath, header: MarketHeader, text: bytes, n_above: int
) -> tuple[sparse.coo_array, int]:
    """Return the entries in lines that have `n_above` lines above them, and how many they list."""
    from scipy.io import mmread

    if text.translate(None, USUAL_BYTES):
        text = NO_ENTRY.sub(b"\n", text)
        checked = WORDS_FOR_NUMBERS.sub(b"0", text)
        if stray := STRAY.search(checked):
            above = checked.count(b"\n", 0, stray.start())
            line = text.split(b"\n", above + 1)[above][:60].decode(errors="replace").strip()
            raise InputError(
                f"line {n_above + above + 1:,} of {path} must hold numbers, with spaces between "
                f"them and a point for decimals, but it is {line!r}"
            )
    count = _count_filled_lines(text)
    sizes = (*header.shape, count) if header.layout == "coordinate" else header.shape
    # Read as reals, since the parser would cut a fraction down to an integer.
    field = "pattern" if header.field == "pattern" else "real"
    top = f"%%MatrixMarket matrix {header.layout} {field} {header.symmetry}\n"
    top += " ".join(map(str, sizes)) + "\n"
    try:
        piece = sparse.coo_array(mmread(io.BytesIO(top.encode() + text)))
    except (ValueError, OverflowError) as error:
        cause = re.sub(r"Line (\d+)", lambda at: f"line {int(at[1]) - 2 + n_above:,}", str(error))
        raise InputError(
            f"cannot read {path}, which may be cut short or damaged: {cause}"
        ) from None
    if header.dtype.kind == "i" and (is_odd := ~_is_whole(piece.data)).any():
        raise InputError(
            f"{path} declares integers but holds {piece.data[is_odd][0]}; "
            "change 'integer' in its first line to 'real'"
        )
    return sparse.coo_array((piece.data.astype(header.dtype), piece.coords), piece.shape), count


def _count_filled_lines(text: bytes) -> int:
    codes = np.frombuffer(b"\n" + text.translate(None, b" \t\r"), np.uint8)
    is_end = codes == ord("\n")
    return int(np.count_nonzero(is_end[1:] & ~is_end[:-1]))


def _is_whole(values: Array) -> Array:
    return np.asarray((values == np.trunc(values)) & (np.abs(values) < 2**63))
