"""Learn a quantity from 20 labelled rows, by first embedding 20,000 unlabelled ones."""

from dmelm import ELMRegressor, ManifoldELM, datasets

X, truth = datasets.swiss_roll(20_000, noise=0.05)
arc_length = truth[:, 0]
labelled, rest = slice(20), slice(20, None)

for name, rows in {"raw rows": X, "embedded": ManifoldELM(random_state=0).fit_transform(X)}.items():
    model = ELMRegressor(random_state=0).fit(rows[labelled], arc_length[labelled])
    print(f"{name}: R² {model.score(rows[rest], arc_length[rest]):.3f}")
