"""Tiny commands that are failed at a storage call, or raced. Each trial asserts what must hold."""

import io
import random
import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count

import dask
import fsspec.asyn
import numpy as np
import pandas as pd
import pytest
import typer

from dmelm import ELMRegressor, datasets, load, read, save
from dmelm.cli import messages
from dmelm.cli.app import app
from dmelm.errors import ClaimError
from dmelm.storage import claim, publishing, retries

from helpers import LOCAL, command, summary_of
from storages import Bucket, Disk

X, TRUTH = datasets.s_curve(80)
EMBED = ("--layout", "ltsa", "--neighbors", 8, "--members", 1, "--set", "n_hidden=12")
FIT = ("--target", "y", "--model", "elm", "--hidden", 8, "--set", "scale=0.5")
JOBS = ("embed", "fit", "apply.zarr", "apply.csv")
RANDOM_PARTS = re.compile(r"[0-9a-f]+(?=\.partial)")
NEIGHBOURS = {"out/.notes.partial": b"mine", "out/p1.zarr/zarr.json": b"{}"}


@contextmanager
def quickly():
    """Run tasks in a fixed order, wait for no retry, and draw no report, which reads nothing."""
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="synchronous"):
        patch.setattr(retries, "FIRST_WAIT_SECONDS", 0)
        patch.setattr("dmelm.jobs.embed.report_page", lambda *_, **__: "report")
        patch.setattr("dmelm.jobs.fit_report.prediction_report", lambda *_, **__: "report")
        yield patch


@cache
def _models():
    """Return the files of two stored models."""
    with tempfile.TemporaryDirectory() as folder:
        for seed in (0, 1):
            model = ELMRegressor(8, scale=0.5, random_state=seed).fit(X, TRUTH[:, 0])
            save(model, f"{folder}/models/{seed}")
        return Disk(folder).files("models")


class Job:
    """Two variants of a command with one output, and what each gives when left alone."""

    def __init__(self, storage, name):
        self.storage, self.root = storage, storage.root
        self.command, _, suffix = name.partition(".")
        self.out = f"{self.root}/out/p[1]" + f".{suffix}" * bool(suffix)
        np.savez(rows := io.BytesIO(), X=X, y=TRUTH[:, 0])
        storage.put("in/rows.npz", rows.getvalue())
        storage.put(
            "in/rows.csv", pd.DataFrame(X, columns=list("abc")).to_csv(index=False).encode()
        )
        if self.command == "apply":
            storage.restore("models", _models())
        self.states, self.answers, self._seen = [], [], set()
        for variant in (0, 1):
            storage.restore("out", NEIGHBOURS)
            summary_of(*self.arguments(variant))
            self.states.append(storage.files("out"))
            self.answers.append(self.answer())
        assert not np.allclose(*self.answers)

    def arguments(self, variant):
        words = {
            "embed": ("embed", f"{self.root}/in/rows.npz", *EMBED, "--seed", variant),
            "fit": ("fit", f"{self.root}/in/rows.npz", *FIT, "--seed", variant),
            "apply": ("apply", f"{self.root}/models/{variant}", f"{self.root}/in/rows.csv"),
        }
        return (*words[self.command], "--out", self.out, *LOCAL)

    def answer(self):
        if self.command == "apply":
            return np.asarray(read(self.out).compute()).ravel()
        if self.command == "fit":
            return load(self.out).predict(X)
        return np.stack([load(self.out).transform(X), read(f"{self.out}/embedding.zarr").compute()])

    def variants_found(self):
        """Which variant each part of the result is from. A part that is neither's fails."""
        parts = (np.atleast_3d(own.T).T for own in (self.answer(), *self.answers))
        return {
            [np.array_equal(found, own) for own in expected].index(True)
            for found, *expected in zip(*parts, strict=True)
        }

    def assert_whole(self, variant):
        assert self.variants_found() == {variant}
        if not self.out.endswith(".csv"):
            assert summary_of("info", self.out, "--verify")["verified"]
        assert NEIGHBOURS.items() <= self.storage.files("out").items()

    def calls(self, replacing):
        """Return the storage calls of an undisturbed run."""
        made = []
        self._run(made.append, replacing)
        return made

    def fail(self, place, lasting, replacing):
        """Fail the call at `place`, and if `lasting` all after it, as a kill or an outage would.

        Return the exit status.
        """
        numbers = count()

        def fails(_call):
            return next(numbers) >= place if lasting else next(numbers) == place

        return self._run(fails, replacing)

    def fail_each(self, replacing):
        """Fail every distinct call the first time that it is made, in as few runs as it takes.

        Return how many calls were failed, and how many of those made the command exit 1.
        """
        failed, n_exits = set(), 0

        def fails(call):
            is_new = (call := RANDOM_PARTS.sub("", call)) not in failed
            failed.add(call)
            return is_new

        while self._run(fails, replacing, attempts=1000):
            n_exits += 1
        return len(failed), n_exits

    def _run(self, fails, replacing, attempts=2):
        self.storage.restore("out", self.states[1] if replacing else NEIGHBOURS)
        arguments = (*self.arguments(0), *["--overwrite"] * replacing)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(retries, "ATTEMPTS", attempts)
            patch.setattr(claim, "BEAT_SECONDS", 600)
            with self.storage.failing(fails):
                result = command(*arguments)
            last_line = "".join(result.stderr.splitlines()[-1:])
            assert result.exit_code == 0 or (result.exit_code, self.root in last_line) == (
                1,
                True,
            ), last_line
            files = self.storage.files("out")
            # What follows depends on the files alone, and many faults leave the same ones.
            state = (replacing, result.exit_code, frozenset(map(_without_chance, files.items())))
            if state in self._seen:
                return result.exit_code
            if result.exit_code:
                if replacing and len(self.variants_found()) > 1:
                    assert "out/p[1]/run.json" not in files
                # The dead run's lease has lapsed.
                patch.setattr(claim, "PATIENCE", 0)
                summary_of(*arguments)
                assert replacing or self.storage.files("out").keys() == self.states[0].keys()
        self.assert_whole(0)
        self._seen.add(state)
        return result.exit_code

    def race(self, seed):
        """Run both variants at once, switching between them at seeded storage calls.

        Return what the loser said.
        """
        self.storage.restore("out", NEIGHBOURS)
        turns, said, ousted, confirm = Turns(seed), {}, [], claim.Claim.confirm

        def run(variant):
            with turns.taking_part(variant):
                arguments = list(map(str, self.arguments(variant)))
                return typer.main.get_command(app).main(arguments, standalone_mode=False) or 0

        def note(message, status):
            said[turns.whose()] = message
            return typer.Exit(status)

        def confirming(own):
            try:
                confirm(own)
            except ClaimError:
                ousted.append(own)
                raise

        def waiting(is_done):
            turns.let_the_other_finish()
            claim.wait_for_holder(is_done)

        with pytest.MonkeyPatch.context() as patch, self._switching(turns, patch):
            patch.setattr(claim.Claim, "confirm", confirming)
            patch.setattr(publishing, "wait_for_holder", waiting)
            patch.setattr(messages, "_exit", note)
            patch.setattr(messages.stderr, "quiet", True)
            patch.setattr(typer, "echo", lambda *_, **__: None)
            patch.setattr(claim, "BEAT_SECONDS", 0.25)
            with ThreadPoolExecutor(2) as pool:
                statuses = list(pool.map(run, (0, 1)))
        assert sorted(statuses) == [0, 2], said
        self.assert_whole(winner := statuses.index(0))
        if ousted:
            # A run that was paused until its lease lapsed may not tidy up, but the next one does.
            summary_of(*self.arguments(winner), "--overwrite")
        assert self.storage.files("out").keys() == self.states[winner].keys()
        assert any(own in said[1 - winner] for own in ("another run", "--overwrite")), said
        return said[1 - winner]

    def _switching(self, turns, patch):
        if not isinstance(self.storage, Bucket):
            return self.storage.failing(turns.perhaps_switch)
        # A request is sent from fsspec's own thread, so its caller is stopped before that.
        sync = fsspec.asyn.sync
        patch.setattr(
            fsspec.asyn, "sync", lambda *own, **more: turns.perhaps_switch() or sync(*own, **more)
        )
        return self.storage.failing(None)


def _without_chance(file):
    """Return a file's name and content, less what differs between runs by chance or the clock."""
    name, content = RANDOM_PARTS.sub("", file[0]), file[1]
    if "run.json" in name:
        return name, re.sub(rb'"(seconds|checksum)": .*', b"", content)
    return name, re.sub(rb'"size": \d+', b"", b"" if name.endswith(".claim") else content)


class Turns:
    """Lets one of two threads run at a time, for seeded numbers of steps."""

    def __init__(self, seed):
        self._random, self._changed = random.Random(seed), threading.Condition()
        self._chance = 10 ** self._random.uniform(-2.5, -0.3)
        self._running, self._racers, self._left = seed % 2, {}, {0, 1}

    def whose(self):
        return self._racers.get(threading.get_ident())

    @contextmanager
    def taking_part(self, racer):
        self._racers[threading.get_ident()] = racer
        self._give_turn(None)
        try:
            yield
        finally:
            with self._changed:
                self._left.remove(racer)
                self._running = 1 - racer
                self._changed.notify_all()

    def perhaps_switch(self, _call=None):
        racer = self.whose()
        if racer is not None and len(self._left) == 2 and self._random.random() < self._chance:
            self._give_turn(1 - racer)

    def let_the_other_finish(self):
        self._chance = 0
        if len(self._left) == 2:
            self._give_turn(1 - self.whose())

    def _give_turn(self, other):
        with self._changed:
            self._running = self._running if other is None else other
            self._changed.notify_all()
            # The other may be waiting for a lock of some library's that this one holds.
            self._changed.wait_for(lambda: self._running == self.whose(), timeout=60)
