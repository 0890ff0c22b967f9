"""The `dmelm` command, which `python -m dmelm` is too."""

import gc
import sys

from dmelm.cli.stopping import INTERRUPTED


def main() -> None:
    # Imports and wide tables make many lasting objects, which frequent collections only recount.
    gc.set_threshold(100_000)
    try:
        from dmelm.cli import app
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    app.main()


if __name__ == "__main__":
    main()
