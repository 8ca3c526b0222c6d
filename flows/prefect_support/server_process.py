"""The main module of the embedded Prefect server. Arguments: a listening socket's file descriptor, and the mode."""

import asyncio
import json
import logging
import os
import socket
import sys
from pathlib import Path
from threading import Thread

from tasks.infrastructure.garbage_collection import pause_garbage_collection


def wait_for_start() -> None:
    """Import Prefect, then read the log's path from standard input and redirect the output there. Exit on EOF."""
    with pause_garbage_collection():
        import prefect.settings  # noqa: F401

    line = sys.stdin.buffer.readline()
    if not line:
        sys.exit()
    with Path(json.loads(line)).open("ab") as log_file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log_file.fileno(), stream.fileno())


def run_server(listener: socket.socket, is_ephemeral: bool) -> None:
    """Serve the Prefect API on `listener` until standard input is closed."""
    with pause_garbage_collection():
        import uvicorn
        from filelock import FileLock
        from prefect.server.api.server import create_app
        from prefect.server.database import provide_database_interface
        from prefect.settings import get_current_settings

        server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=is_ephemeral), log_level="warning", lifespan="on"))

    def stop_when_parent_exits() -> None:
        sys.stdin.buffer.read()
        server.should_exit = True

    async def migrate_and_serve() -> None:
        # Two servers that start on a new database would race on its migrations.
        with FileLock(get_current_settings().home / "emseg-server.lock"):
            await provide_database_interface().create_db()
        await server.serve([listener])

    Thread(target=stop_when_parent_exits, daemon=True).start()
    asyncio.run(migrate_and_serve())


if __name__ == "__main__":
    file_descriptor, mode = sys.argv[1:]
    wait_for_start()
    run_server(socket.socket(fileno=int(file_descriptor)), is_ephemeral=mode == "ephemeral")
    # The parent waits for this process, and everything is committed, so skip the teardown of thousands of modules.
    logging.shutdown()
    os._exit(0)
