"""The `dmelm` command, which `python -m dmelm` is too."""

import sys

from dmelm.cli.stopping import INTERRUPTED


def main() -> None:
    try:
        from dmelm.cli import app
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    app.main()


if __name__ == "__main__":
    main()
