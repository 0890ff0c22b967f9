"""What must hold on every worker before work starts."""

import os
from collections.abc import Iterable
from pathlib import Path

from dmelm.errors import InputError
from dmelm.stages.running import current_client


def require_visible(paths: Iterable[Path]) -> None:
    client = current_client()
    if client is None:
        return
    for path in paths:
        blind = [worker for worker, sees in client.run(os.path.exists, path).items() if not sees]
        if blind:
            raise InputError(
                f"{len(blind)} of the workers, such as {blind[0]}, cannot see {path}; "
                "use storage that every worker mounts at the same path"
            )
