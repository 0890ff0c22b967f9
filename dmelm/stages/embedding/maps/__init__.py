"""The kinds of map between rows and a layout, by the names that a plan gives them."""

from dmelm.stages.embedding.maps.base import MapFitter
from dmelm.stages.embedding.maps.ensemble import EnsembleFitter
from dmelm.stages.embedding.maps.local import LocalFitter

MAPS: dict[str, MapFitter] = {"ensemble": EnsembleFitter(), "local": LocalFitter()}
