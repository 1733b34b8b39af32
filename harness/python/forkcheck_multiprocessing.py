"""Starts an agent as a real process of `multiprocessing`, or as the worker of a real `Pool`."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
from multiprocessing.connection import Connection
from typing import Any

import forkcheck_agent

# Each pool is kept, as one that is collected ends its worker.
pools: list[Any] = []
# In a child: its channel, and the pipe for its output.
descriptors: list[int] = []


def take(*connections: Connection) -> None:
    for connection in connections:
        descriptors.append(os.dup(connection.fileno()))
        connection.close()


def serve(*connections: Connection) -> None:
    """The child's whole task. It returns when the child is told to exit."""
    take(*connections)
    agent = forkcheck_agent.Agent.current
    agent.become_child(*descriptors)
    with contextlib.suppress(SystemExit):
        agent.serve()


def start(method: str, is_daemon: bool, given: list[int], load: dict[str, Any]) -> int | None:
    """Returns the child's id. Its main module imports the adapter by the request `load`."""
    os.environ[forkcheck_agent.MAIN_VARIABLE] = json.dumps(load)
    context: Any = multiprocessing.get_context(method)
    # A connection carries its descriptor to the child under every start.
    connections = [Connection(os.dup(descriptor)) for descriptor in given]
    before = multiprocessing.active_children()
    try:
        if is_daemon:
            pools.append(context.Pool(1, initializer=take, initargs=connections))
            pools[-1].apply_async(serve)
            pools[-1].close()
        else:
            context.Process(target=serve, args=connections).start()
    finally:
        del os.environ[forkcheck_agent.MAIN_VARIABLE]
        for connection in connections:
            connection.close()
    new = [child.pid for child in multiprocessing.active_children() if child not in before]
    if not new:
        raise ChildProcessError("the child ended at once")
    return new[0]
