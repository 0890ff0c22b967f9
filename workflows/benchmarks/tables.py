"""`Regressor` and `Classifier` beside CatBoost and LightGBM. Name cases to run only those."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from experts import covered, error_of, hfsr, raced, split_of
from sklearn.metrics import log_loss, roc_auc_score

import dmelm

from harness import geometric_mean, run_cases, timed

CLASSES = "adult amazon_employee churn coupon credit_default electricity heloc phoneme"
VALUES = "course_ratings diamonds hotel_rates wine_quality"
# For a quick trial of the cases: DMELM_TABLES="churn wine_quality" DMELM_ROWS=20000.
TABLES = os.environ.get("DMELM_TABLES", f"{CLASSES} {VALUES}").split()
FEWER_ROWS = int(os.environ.get("DMELM_ROWS", 10**6))


def data_file(name):
    return Path(os.environ["DMELM_DATA"]) / name


def frame_split(table, target, n_training=None):
    """The features and the target of the shuffled rows that train, and then of the others."""
    order = np.random.default_rng(0).permutation(len(table))
    train, test = (
        table.iloc[part] for part in np.split(order, [n_training or 2 * len(table) // 3])
    )
    return train.drop(columns=target), train[target], test.drop(columns=target), test[target]


def has_classes(y):
    return not pd.api.types.is_numeric_dtype(y)


def text_columns(X):
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def answers(model, X, y):
    return model.predict_proba(X) if has_classes(y) else model.predict(X)


def default(X, y, X_test, **settings):
    kind = dmelm.Classifier if has_classes(y) else dmelm.Regressor
    return answers(kind(random_state=0, **settings).fit(X, y), X_test, y)


def additive(X, y, X_test):
    return default(X, y, X_test, additive=True)


def catboost(X, y, X_test):
    from catboost import CatBoostClassifier, CatBoostRegressor

    labels = text_columns(X)
    X, X_test = (part.fillna(dict.fromkeys(labels, "missing")) for part in (X, X_test))
    kind = CatBoostClassifier if has_classes(y) else CatBoostRegressor
    model = kind(verbose=0, allow_writing_files=False).fit(X, y, cat_features=labels)
    return answers(model, X_test, y)


def lightgbm(X, y, X_test):
    from lightgbm import LGBMClassifier, LGBMRegressor

    kinds = {name: pd.CategoricalDtype(X[name].dropna().unique()) for name in text_columns(X)}
    X, X_test = (part.astype(kinds) for part in (X, X_test))
    kind = LGBMClassifier if has_classes(y) else LGBMRegressor
    return answers(kind(verbose=-1).fit(X, y), X_test, y)


def measured(contender, X, y, X_test, y_test):
    """The test loss, and the seconds and CPU seconds of fitting and predicting."""
    started = time.process_time()
    seconds, found = timed(lambda: contender(X, y, X_test))
    cpu_seconds = time.process_time() - started
    loss = log_loss(y_test, found) if has_classes(y) else error_of(found, y_test, y)
    return loss, seconds, cpu_seconds


def real_tables():
    """Log loss, or RMSE over the target's deviation, and seconds, all at the defaults."""
    contenders = (catboost, lightgbm, default, additive)
    # Loading compiled loops is paid once in a process, and so is not a table's time.
    X, y, X_test, _ = frame_split(pd.read_parquet(data_file("tables/churn.parquet")), "target", 999)
    default(X, y, X_test)
    print("| table |", " | ".join(f"{one.__name__} | s" for one in contenders), "|")
    ratios = []
    for name in TABLES:
        data = frame_split(pd.read_parquet(data_file(f"tables/{name}.parquet")), "target")
        results = np.array([measured(contender, *data) for contender in contenders])
        ratios.append(results / results[0])
        figures = (f"{loss:.4f} | {seconds:.1f}" for loss, seconds, _ in results)
        print(f"| {name} |", " | ".join(figures), "|", flush=True)
    for contender, ratio in zip(contenders, np.swapaxes(ratios, 0, 1), strict=True):
        loss, seconds, cpu_seconds = map(geometric_mean, ratio.T)
        print(
            f"  {contender.__name__} over CatBoost: loss {loss:.3f}, at worst "
            f"{ratio[:, 0].max():.3f}; time {seconds:.2f}; CPU time {cpu_seconds:.2f}"
        )


def regressor(X, y):
    return dmelm.Regressor(random_state=0).fit(X, y)


def smooth_sets():
    """Test RMSE over the target's deviation, and seconds. `labels.py flights` has the sixth set."""
    print("| set | Regressor | seconds | cover | HFSR | seconds |")
    for name in ("california", "protein", "kin40k", "terrain", "arm"):
        data = [part[:FEWER_ROWS] for part in split_of(name)]
        (model, ours, seconds), (_, alone, its_seconds) = (
            raced(fit, *data) for fit in (regressor, hfsr)
        )
        cover = covered(model, *data[2:]).mean()
        figures = f"{ours:.4f} | {seconds:.0f} | {cover:.1%} | {alone:.4f} | {its_seconds:.0f}"
        print(f"| {name} | {figures} |", flush=True)


def no_step():
    """AUC on hmeq, on both sides of the sizes at which a fit changes its ways."""
    table = pd.read_csv(data_file("raw/hmeq.csv"))
    X, y, X_test, y_test = frame_split(table, "BAD", 4097)
    preprocessor = dmelm.Preprocessor().fit(X)
    rows, test_rows = (np.asarray(preprocessor.transform(part)) for part in (X, X_test))
    print("| rows | Classifier | HFSRClassifier |")
    for n_rows in (1024, 1025, 4096, 4097):
        pairs = ((dmelm.Classifier, X, X_test), (dmelm.HFSRClassifier, rows, test_rows))
        chances = (
            kind(random_state=0).fit(train[:n_rows], y[:n_rows]).predict_proba(test)[:, 1]
            for kind, train, test in pairs
        )
        figures = (f"{roc_auc_score(y_test, chance):.3f}" for chance in chances)
        print(f"| {n_rows:,} |", " | ".join(figures), "|", flush=True)


if __name__ == "__main__":
    run_cases(real_tables, smooth_sets, no_step)
