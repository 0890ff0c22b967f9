"""Learn a quantity from 20 labelled rows, by first embedding 20,000 unlabelled ones."""

from dmelm import ELMRegressor, ManifoldELM, datasets

labelled, rest = slice(20), slice(20, None)

for n_features, noise in ((3, 0.05), (100, 0.3)):
    X, truth = datasets.swiss_roll(20_000, n_features=n_features, noise=noise)
    arc_length = truth[:, 0]
    for name, rows in {"raw": X, "embedded": ManifoldELM(random_state=0).fit_transform(X)}.items():
        model = ELMRegressor(random_state=0).fit(rows[labelled], arc_length[labelled])
        print(f"{n_features} columns, {name}: R² {model.score(rows[rest], arc_length[rest]):.3f}")
