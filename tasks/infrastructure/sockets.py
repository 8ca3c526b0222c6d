"""Bind server sockets on the loopback interface."""

import socket

from emcore.base.exceptions import InputError

LOOPBACK_HOST = "127.0.0.1"


def bind_loopback_socket(port: int) -> socket.socket:
    """Return a listening socket on `port`. Port 0 selects any free port."""
    try:
        return socket.create_server((LOOPBACK_HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} is in use or not permitted. Specify another with --port.") from error
