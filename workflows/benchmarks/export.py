"""Exported models in ONNX Runtime, beside dmelm's own answers. Name cases to run only those."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.pipeline import make_pipeline

import dmelm

from harness import run_cases, timed

# The sizes of the differences do not depend on the number of rows.
TRAINING_ROWS, TEST_ROWS = 4000, 2000


def damaged(table):
    """The table with a tenth of each column's cells made gaps, and as many labels made new."""
    rng, table = np.random.default_rng(0), table.copy()
    for name, column in table.items():
        if column.astype(str).str.fullmatch(r"\d{4}-\d\d-\d\d").all():
            # An exported model takes dates as seconds, so it has no use for their text.
            column = pd.to_datetime(column)
        elif column.dtype.kind not in "iufM":
            column = column.astype(object).mask(rng.random(len(table)) < 0.1, "never seen")
        table[name] = column.mask(rng.random(len(table)) < 0.1)
    return table


def feeds(session, table):
    found = {}
    for declared in session.get_inputs():
        column = table[declared.name]
        if declared.type == "tensor(string)":
            found[declared.name] = column.fillna("").astype(str).to_numpy(object)
        elif column.dtype.kind == "M":
            found[declared.name] = (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        else:
            found[declared.name] = column.to_numpy(float)
    return found


def models(has_classes):
    kind = "Classifier" if has_classes else "Regressor"
    yield "additive", getattr(dmelm, kind)(additive=True, random_state=0)
    for name in ("ELM", "HFSR"):
        network = getattr(dmelm, name + kind)(256, random_state=0)
        yield name, make_pipeline(dmelm.Preprocessor(encoding="auto"), network)


def tables():
    """The largest difference in a value or a probability, with gaps and unseen labels."""
    worst = 0.0
    for path in sorted((Path(os.environ["DMELM_DATA"]) / "tables").glob("*.parquet")):
        table = pd.read_parquet(path).sample(frac=1, random_state=0)
        y, n_train = table.pop("target"), min(TRAINING_ROWS, len(table) // 2)
        test, has_classes = damaged(table[n_train:][:TEST_ROWS]), y.dtype.kind not in "iuf"
        for name, model in models(has_classes):
            model.fit(table[:n_train], y[:n_train])
            with tempfile.TemporaryDirectory() as folder:
                dmelm.export(model, file := Path(folder) / "model.onnx")
                session, size = onnxruntime.InferenceSession(file), file.stat().st_size
            seconds, answers = timed(partial(session.run, None, feeds(session, test)))
            expected = model.predict_proba(test) if has_classes else model.predict(test)
            worst = max(worst, difference := np.abs(answers[-1] - expected).max())
            print(
                f"  {path.stem:<16}{name:<9} differs by {difference:.0e}, {size / 1e3:,.0f} kB, "
                f"{len(test) / seconds:,.0f} rows a second"
            )
    print(f"  the largest difference is {worst:.1e}")


if __name__ == "__main__":
    run_cases(tables)
