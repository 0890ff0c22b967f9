"""The records of embeddings, from format 2 to format 3."""

from typing import Any


def upgraded(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind == "cell_index":
        fields["regions"] = fields.pop("cells")
        return "region_index", fields
    if kind == "projection":
        return kind, fields | {"balance": None, "columns": None}
    if kind == "density_trust":
        return kind, fields | {"n_nearest": fields["n_neighbors"], "residual_weight": 1.0}
    if kind == "manifold":
        return kind, _without_search(fields) | {"atlas": None, "correction": None}
    return kind, fields


def _without_search(manifold: dict[str, Any]) -> dict[str, Any]:
    """Drop the record of the search, but for the values that fitted attributes show."""
    search, embedder = manifold.pop("search")["fields"], manifold["embedder"]["fields"]
    chosen, ensemble = search["chosen"]["fields"], embedder.pop("ensemble")["fields"]
    summary = {
        "layout": chosen["layout"],
        "sample_size": search["sample_size"],
        "n_neighbors": chosen["n_neighbors"],
        "intrinsic_dimension": search["dimension"]["fields"]["estimate"],
        "member_weights": ensemble["weights"],
        "manifold_penalty": manifold.pop("hyperparameters")["fields"]["manifold_penalty"],
        "distortion": chosen["distortion"],
        "trustworthiness": manifold.pop("diagnostics")["fields"]["trustworthiness"],
        "inverse_error": manifold.pop("inverse_error"),
    }
    embedder["map"] = _map_of(ensemble)
    return manifold | {"summary": {"kind": "fit_summary", "fields": summary}}


def _map_of(ensemble: dict[str, Any]) -> Any:
    """Return the map's record. Format 2 held a local map as an ensemble of that one member."""
    networks = ensemble["networks"]
    if networks[0]["kind"] == "blend":
        return networks[0]
    weights = [weight for weight in ensemble["weights"] if weight]
    fields = {"networks": networks, "weights": weights, "dtype": ensemble["dtype"]}
    return {"kind": "ensemble", "fields": fields}
