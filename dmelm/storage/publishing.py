"""The one way to publish results: claim, check, stage, confirm the claim, and commit.

A commit first writes a journal of its moves. Until then the earlier results are untouched. From
then on the new ones are complete, so `readable` can find them, and whichever run takes the claim
next finishes the commit.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from upath import UPath

from dmelm.errors import ClaimError, InputError
from dmelm.storage import migrations
from dmelm.storage.claim import claiming, wait_for_holder
from dmelm.storage.groups import read_header, read_json
from dmelm.storage.outputs import Output
from dmelm.storage.paths import (
    SCRATCH,
    ZARR_MARKER,
    entries,
    exists,
    facts_of,
    is_folder,
    move,
    remove,
    require_writable,
    write_text,
)
from dmelm.storage.records import array_names
from dmelm.storage.work import WorkStore

WORK_NAME, JOURNAL_NAME = "work.zarr", "commit.json"
# Enough of a key to tell two runs in one folder apart, while keeping paths short for Windows.
STAGED_KEY_CHARACTERS = 8
STAGED = re.compile(rf"next-[0-9a-f]{{{STAGED_KEY_CHARACTERS}}}-[\w.]+")
KEPT_WORK = re.compile(r"\w+-[0-9a-f]{20}(\.[\w.-]+)?")


class Publication:
    """Results called `names` in the folder `into`. `home` holds the claim and the work.

    `key` is a hash of everything that decides them. It is in each staged name, so that a run that
    has lost its claim without noticing cannot write into what another one stages.
    """

    def __init__(self, home: UPath, into: UPath, names: Collection[str], key: str) -> None:
        require_writable(home)
        self.home, self.work, self.key = home, home / WORK_NAME, key
        self._into, self._names, self._journal = into, names, self.work / JOURNAL_NAME

    @classmethod
    def of_output(cls, path: UPath, key: str) -> "Publication":
        """Return the publication of a single output, which is staged in a folder beside it."""
        require_writable(path)
        return cls(_home_of(path), path.parent, [path.name], key)

    def staged(self, name: str) -> UPath:
        """Return the path where a result is written, and stays until it is committed."""
        return self.work / f"next-{self.key[:STAGED_KEY_CHARACTERS]}-{name}"

    def precheck(self, check: Callable[[], None]) -> None:
        """Run `check` before claiming, to refuse early. A failure during a commit is ignored."""
        try:
            check()
        except InputError:
            if not read_json(self._journal).get("moves"):
                check()

    @contextmanager
    def claimed(self, check: Callable[[], None], subject: UPath) -> Iterator[None]:
        """Take the claim, finish any interrupted commit, and `check` what is there now."""
        with claiming(self.home, subject) as self.claim:
            self._carry_out(read_json(self._journal))
            check()
            yield

    def open_store(self) -> WorkStore:
        """Return the store of finished work, after removing any temporary files in it."""
        self.claim.confirm()
        self._found = entries(self.work)
        self._remove(SCRATCH.fullmatch)
        return WorkStore.at(self.work)

    def commit(self, results: Mapping[str, UPath], removals: Sequence[str] = ()) -> None:
        """Remove `removals`, then move each staged result to its name, in order."""
        for name in filter(_is_group, (*results, *removals)):
            check_no_foreign_files(self._into / name)
        moves = [[staged.name, name] for name, staged in results.items()]
        size = facts_of(self.work / moves[-1][0])["size"]
        journal = {"key": self.key, "size": size, "moves": moves, "removals": list(removals)}
        self.claim.confirm()
        write_text(self._journal, json.dumps(journal))
        try:
            self._carry_out(journal)
        except ClaimError:
            # A run that takes the claim over finishes this commit first, so it may still succeed.
            wait_for_holder(lambda: read_json(self._journal) != journal)
            if read_json(self._journal) != journal | {"moves": []}:
                raise

    def has_committed(self, name: str) -> bool:
        """Return whether this file is from a commit of `key` that was stopped before tidying up."""
        journal, size = read_json(self._journal), facts_of(self._into / name).get("size")
        return (journal.get("key"), journal.get("size")) == (self.key, size)

    def tidy(self, is_obsolete: Callable[[str], object] | None = None) -> None:
        """Remove what was staged, and the work that `is_obsolete` picks: by default, all of it.

        The results are in place by now, so a failure here does not fail the command.
        """
        with suppress(OSError, InputError):
            self.claim.confirm()
            self._remove(lambda name: _is_staged(name) or SCRATCH.fullmatch(name))
            self._remove(
                lambda name: KEPT_WORK.fullmatch(name) and (not is_obsolete or is_obsolete(name))
            )
            if not is_obsolete:
                remove(self.work / ZARR_MARKER)
                migrations.remove_format_1_staged_output(self.home)
            remove(self._journal)
            if not entries(self.work):
                remove(self.work)

    def discard_new_work(self) -> None:
        """Remove all that may have been written since `open_store`."""
        self.claim.confirm()
        self._remove(_is_staged)
        self._remove(lambda name: KEPT_WORK.fullmatch(name) and name not in self._found)

    def _remove(self, is_picked: Callable[[str], object]) -> None:
        for name in filter(is_picked, entries(self.work)):
            self.claim.keep()
            remove(self.work / name)

    def _carry_out(self, journal: dict[str, Any]) -> None:
        """Make the journal's remaining moves. If its last staged result is gone, none remain."""
        if not (moves := _moves_of(journal, self._names)):
            return
        if _is_complete(self.work / moves[-1][0]):
            for name in (name for name in _listed(journal, "removals") if name in self._names):
                self.claim.confirm()
                remove(self._into / name)
            for staged, name in moves:
                if _is_complete(self.work / staged):
                    move(self.work / staged, self._into / name, self.claim.confirm)
        self.claim.confirm()
        write_text(self._journal, json.dumps(journal | {"moves": []}))


def readable(path: UPath) -> UPath:
    """Return `path`, or the staged group that an unfinished commit is moving there."""
    if not _is_group(path.name) or exists(path / ZARR_MARKER):
        return path
    for work in (path.parent / WORK_NAME, _home_of(path) / WORK_NAME):
        for staged, _ in _moves_of(read_json(work / JOURNAL_NAME), [path.name]):
            if _is_complete(work / staged):
                return work / staged
    return path


def check_no_foreign_files(group: UPath) -> None:
    """Refuse to replace a group of dmelm's in which someone has put something else."""
    if not (names := set(entries(group)) - {ZARR_MARKER}):
        return
    # Where a model's header is damaged, any array may be the model's.
    written = (
        array_names(read_header(group))
        or Output(group).written_arrays()
        or {name for name in names if is_folder(group / name)}
    )
    if foreign := sorted(name for name in names - written if not SCRATCH.fullmatch(name)):
        raise InputError(
            f"{group} holds {foreign[0]!r}, which dmelm did not write and will not remove; "
            "move that away, or write elsewhere"
        )


def _home_of(output: UPath) -> UPath:
    return output.with_name(f".{output.name}.staged")


def _moves_of(journal: dict[str, Any], names: Collection[str]) -> list[tuple[str, str]]:
    """Return a journal's moves to these names, so that an edited one can move nothing else."""
    moves = []
    for entry in _listed(journal, "moves"):
        match entry:
            case [str(staged), str(name)] if _is_staged(staged) and name in names:
                moves.append((staged, name))
    return moves


def _listed(journal: dict[str, Any], key: str) -> list[Any]:
    found = journal.get(key)
    return found if isinstance(found, list) else []


def _is_staged(name: str) -> bool:
    return bool(STAGED.fullmatch(name)) or migrations.is_staged_by_earlier_release(name)


def _is_group(name: str) -> bool:
    return name.lower().endswith(".zarr")


def _is_complete(staged: UPath) -> bool:
    return exists(staged / ZARR_MARKER if _is_group(staged.name) else staged)
