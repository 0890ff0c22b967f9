"""TLS in which one dropped connection cannot break the others.

From OpenSSL 3.4, a connection that closes with no TLS shutdown, as dask's do, leaves an error
that Python reports on the next healthy one (python/cpython#148594). Treating such a close as normal
avoids that, and cannot hide a truncated message, since dask's messages state their length.
"""

import ssl
from typing import Any

from distributed import Security


class TolerantSecurity(Security):
    """dask's TLS settings, with dropped connections tolerated in this process."""

    def get_connection_args(self, role: str) -> Any:
        arguments = super().get_connection_args(role)  # type: ignore[no-untyped-call]
        _tolerate(arguments["ssl_context"])
        return arguments

    def get_listen_args(self, role: str) -> Any:
        arguments = super().get_listen_args(role)  # type: ignore[no-untyped-call]
        _tolerate(arguments["ssl_context"])
        return arguments


def dask_setup(server: Any) -> None:
    """Tolerate dropped connections in a server started with ``--preload dmelm.cli.tls``."""
    _tolerate(server.connection_args["ssl_context"])
    for listener in server.listeners:
        _tolerate(listener.server_args["ssl_options"])


def _tolerate(context: ssl.SSLContext | None) -> None:
    if context:
        # Older OpenSSL has neither the option nor the fault.
        context.options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
