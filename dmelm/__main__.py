"""The entry point of `dmelm` and of `python -m dmelm`."""

import gc
import sys
import traceback

from dmelm.cli.stopping import INTERRUPTED


def main() -> None:
    # Imports and wide tables make many long-lived objects, which each collection would scan again.
    gc.set_threshold(100_000)
    try:
        from dmelm.cli import app, messages
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    messages.guard_terminal()
    try:
        app.main()
    # Even the traceback of a bug may quote a label or a URL.
    except Exception:
        messages.say(traceback.format_exc().rstrip())
        sys.exit(messages.FAILURE)
    finally:
        # Otherwise Python would scan them all several times more as it exits.
        gc.freeze()


if __name__ == "__main__":
    main()
