"""Of two writers to one output, one wins whole."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import Context
from pathlib import Path
from unittest.mock import Mock

import pytest

from dmelm.errors import InputError
from dmelm.jobs.settings import Workflow, checked
from dmelm.jobs.workflow import Steps
from dmelm.storage import claim, publishing
from dmelm.storage.paths import absolute

from helpers import command, during, refusal, summary_of
from storages import Disk
from trials import NEIGHBOURS, Job


@pytest.mark.parametrize("name", ["fit", "apply.zarr", "apply.csv"])
def test_of_two_racing_commands_one_wins_and_the_other_says_so(disk, name):
    job = Job(disk, name)
    assert any("another run" in job.race(seed) for seed in range(4))


@pytest.mark.parametrize("name", ["apply.zarr", "apply.csv"])
def test_a_command_that_waited_does_not_replace_what_came_meanwhile(disk, name):
    job = Job(disk, name)
    disk.restore("out", NEIGHBOURS)
    _, model, rows, *_ = job.arguments(0)
    step = {"command": "apply", "model": model, "out": job.out}
    waiting = Steps(
        checked(Workflow, {"input": rows, "steps": [step]}), absolute("."), False, False
    )
    summary_of(*job.arguments(1))
    with pytest.raises(InputError, match="exists; add --overwrite"):
        list(waiting.run())
    job.assert_whole(1)
    assert disk.files("out").keys() == job.states[1].keys()


def test_a_file_that_another_program_wrote_meanwhile_is_kept(disk):
    job = Job(disk, "apply.csv")
    disk.restore("out", {})
    with during("apply", lambda: Path(job.out).write_text("mine")):
        assert "exists" in refusal(*job.arguments(0))
    assert Path(job.out).read_text() == "mine"


def test_a_run_that_has_lost_its_claim_stops(storage, monkeypatch):
    job = Job(storage, "fit")
    storage.restore("out", NEIGHBOURS)
    # It beats no more, as if it were paused.
    monkeypatch.setattr(claim, "BEAT_SECONDS", 600)

    def take_over():
        with monkeypatch.context() as patch:
            patch.setattr(claim, "PATIENCE", 0)
            if isinstance(storage, Disk):
                shutil.rmtree(job.out)
            # In a context of its own, the first run does not watch its progress.
            Context().run(summary_of, *job.arguments(1))

    with during("tuning", take_over):
        assert "another run has taken over" in refusal(*job.arguments(0), "--overwrite")
    job.assert_whole(1)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_commit_that_the_next_claim_ends_stands(disk, monkeypatch, is_late):
    job, move = Job(disk, "apply.zarr"), publishing.move
    disk.restore("out", NEIGHBOURS)

    def run_the_other(_seconds=None):
        with ThreadPoolExecutor(1) as pool:
            assert "exists" in pool.submit(refusal, *job.arguments(1)).result()

    def take_over(*arguments):
        monkeypatch.setattr(publishing, "move", move)
        Path(disk.root, "out/.p[1].zarr.staged/.claim").unlink()
        if is_late:
            monkeypatch.setattr(claim, "time", Mock(wraps=claim.time, sleep=run_the_other))
        else:
            run_the_other()
        move(*arguments)

    monkeypatch.setattr(publishing, "move", take_over)
    assert command(*job.arguments(0)).exit_code == 0
    job.assert_whole(0)


def test_a_claim_that_ends_while_another_is_asked_for_passes_on(tmp_path, monkeypatch):
    folder, lock = absolute(tmp_path / "run"), claim._lock
    with ExitStack() as first:
        first.enter_context(claim.claiming(folder))
        monkeypatch.setattr(claim, "_lock", lambda file: first.close() or lock(file))
        with claim.claiming(folder) as second:
            second.confirm()
    assert not folder.exists()
