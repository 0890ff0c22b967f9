"""The files of genes and barcodes that lie beside a Matrix Market file, and its sample's name."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import listed, made_unique
from dmelm.storage.inputs.failures import reading
from dmelm.storage.inputs.text_files import opened_text
from dmelm.storage.paths import entries, exists
from dmelm.storage.web.filesystem import is_web

MATRIX_SUFFIX = re.compile(r"\.mtx(\.\w+)?$", re.IGNORECASE)
NAMES_FILE = re.compile(
    r"(?P<before>.*?)(?P<kind>features|genes|barcodes)(?P<after>.*)\.(tsv|txt|csv)(\.\w+)?",
    re.IGNORECASE,
)
# Cell Ranger gives every sample's folder these names, so the folder above them names the sample.
STANDARD_FOLDER = re.compile(r"outs|filtered|raw|(\w+_)?(feature|gene)_bc_matri(x|ces)")


@dataclass(frozen=True)
class Names:
    """The labels that a file gives along one axis, and what the user should be told of them."""

    path: UPath
    labels: list[str]
    doubts: tuple[str, ...] = ()


def names_beside(matrix: UPath) -> tuple[Names | None, Names | None]:
    """Return the matrix's genes and barcodes, each if there is a file of them."""
    genes, cells = _files_beside(matrix)
    return _genes(genes) if genes else None, _barcodes(cells) if cells else None


def sample_of(matrix: UPath) -> str:
    """Return what a file's name adds to "matrix.mtx", or else the name of its folder."""
    stem = MATRIX_SUFFIX.sub("", matrix.name)
    added = re.sub(r"[-_. ]?matrix", "", stem, flags=re.IGNORECASE).strip("-_. ")
    folders = (name for name in matrix.parts[-2::-1] if not STANDARD_FOLDER.fullmatch(name))
    return added or next(folders, stem)


def check_distinct_cells(matrices: Sequence[UPath]) -> None:
    """Raise if two of the matrices hold the same cells, so that joining them would repeat those."""
    seen = dict[object, UPath]()
    for matrix in matrices:
        unfiltered = re.sub(r"(?<![a-z])(raw|filtered)(?![a-z])", "", matrix.path.lower())
        for key in filter(None, (unfiltered, _files_beside(matrix)[1])):
            if (first := seen.setdefault(key, matrix)) != matrix:
                raise InputError(
                    f"{first} and {matrix} are two matrices of the same cells; "
                    "give the path of one, or pick the files with a glob"
                )


def _files_beside(matrix: UPath) -> tuple[UPath | None, UPath | None]:
    """Return the files of genes and of barcodes whose names have most in common with the matrix."""
    stem = MATRIX_SUFFIX.sub("", matrix.name)
    of_genes, of_cells = dict[str, int](), dict[str, int]()
    for name in sorted(_names_in_folder(matrix, stem)):
        # A name may hold such a word twice, as "cells_x_genes.barcodes.txt" does.
        if parts := NAMES_FILE.fullmatch(name, pos=len(stem) if name.startswith(stem) else 0):
            found = of_cells if parts["kind"].lower() == "barcodes" else of_genes
            found[name] = _shared_length(stem, name[: parts.start("kind")], parts["after"])
    genes, cells = _best_of(of_genes), _best_of(of_cells)
    if cells and not genes and len(of_genes) == 1:
        # The samples of a study may share one file of genes, which is named after the study.
        [genes] = of_genes
    return matrix.with_name(genes) if genes else None, matrix.with_name(cells) if cells else None


def _shared_length(stem: str, before: str, after: str) -> int:
    """Return the length of a prefix and a suffix if the matrix's `stem` has both, and else -1."""
    before, after = before.rstrip("-_. "), after.lstrip("-_. ")
    # They must end where a number does: "s1_barcodes.tsv" is not of "s10_matrix.mtx".
    start = rf"{re.escape(before)}(?![0-9])" if before else ""
    end = rf"(?<![0-9]){re.escape(after)}" if after else ""
    return len(before + after) if re.fullmatch(f"{start}.*{end}", stem) else -1


def _best_of(shared: dict[str, int]) -> str | None:
    best = max(shared, key=shared.__getitem__, default=None)
    return best if best and shared[best] >= 0 else None


def _names_in_folder(matrix: UPath, stem: str) -> list[str]:
    if not is_web(matrix):
        return entries(matrix.parent)
    # A web server may not list its folders, so it is asked for the usual names.
    suffix = ".tsv" + matrix.name[len(stem) + len(".mtx") :]
    names = (stem.replace("matrix", kind) + suffix for kind in ("features", "genes", "barcodes"))
    return [name for name in names if exists(matrix.with_name(name))]


def _genes(path: UPath) -> Names:
    """Return the genes' symbols, which follow their ids. Repeated ones get scanpy's suffixes."""
    rows = _rows(path)
    symbols = made_unique([row[1] if len(row) > 1 and row[1] else row[0] for row in rows])
    kinds = Counter(row[2] for row in rows if len(row) > 2)
    if "Gene Expression" not in kinds or len(kinds) == 1:
        return Names(path, symbols)
    counts = listed([f"{count:,} of {kind}" for kind, count in kinds.items()])
    return Names(path, symbols, (f"{path.name} has features of several types: {counts}",))


def _barcodes(path: UPath) -> Names:
    return Names(path, [row[0] for row in _rows(path)])


def _rows(path: UPath) -> list[list[str]]:
    with reading(path), opened_text(path, "utf-8-sig") as stream:
        lines = [line for line in stream if line.strip()]
        separator = next((mark for mark in "\t;," if lines and mark in lines[0]), "\t")
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
    return [row for row in rows if any(row)]
