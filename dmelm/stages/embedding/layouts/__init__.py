"""The layouts, one a file, in the order in which "auto" tries them."""

from dmelm.stages.embedding.layouts.base import Layout
from dmelm.stages.embedding.layouts.isomap import IsomapLayout
from dmelm.stages.embedding.layouts.ltsa import LTSALayout
from dmelm.stages.embedding.layouts.tsne import TSNELayout

LAYOUTS: dict[str, Layout] = {
    layout.name: layout for layout in (LTSALayout(), IsomapLayout(), TSNELayout())
}
