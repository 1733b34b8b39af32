"""The Python agent: loads one adapter and answers the keeper's requests.

It knows nothing of cases, starts no thread unasked, and imports little, so that a process holds
only what the compiler under test brought into it. The messages are those of src/protocol.
"""

from __future__ import annotations

import binascii
import contextlib
import fcntl
import gc
import importlib.machinery
import importlib.util
import json
import os
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

Message = dict[str, Any]

LENGTH = struct.Struct("<I")
MESSAGE_LIMIT = 16 << 20
BINARY_LIMIT = 8 << 20
ERROR_LIMIT = 4000
# Above the low numbers that compilers and shells redirect by habit.
CHANNEL_FLOOR = 100
SELF = os.path.abspath(__file__)
# The subject's options. A built-in adapter reads them here, as `load` and `run` are given none.
OPTIONS: dict[str, str] = {}
# Holds the request by which a child of `multiprocessing` imports the adapter with its main module.
MAIN_VARIABLE = "FORKCHECK_MAIN"
# Where this is set, it is the last hash seed that was used, and each spawned child gets the next.
SEED_VARIABLE = "FORKCHECK_HASH_SEED"


class Channel:
    """Length-prefixed JSON on a socket, with descriptors beside it."""

    def __init__(self, descriptor: int) -> None:
        try:
            moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, CHANNEL_FLOOR)
        except OSError:
            moved = os.dup(descriptor)
        self.socket = socket.socket(fileno=moved)
        self.socket.setblocking(True)
        self.descriptors: list[int] = []
        self.sending = threading.RLock()

    def send(self, message: Message) -> None:
        data = json.dumps(message).encode()
        if len(data) > MESSAGE_LIMIT:
            raise ValueError(f"the reply is {len(data)} bytes, over the limit of 16 MiB")
        with self.sending:
            self.socket.sendall(LENGTH.pack(len(data)) + data, socket.MSG_NOSIGNAL)

    def receive(self) -> Message:
        (length,) = LENGTH.unpack(self.read(LENGTH.size))
        message: Message = json.loads(self.read(length))
        return message

    def read(self, length: int) -> bytes:
        data = bytearray()
        while len(data) < length:
            chunk, descriptors, _, _ = socket.recv_fds(self.socket, length - len(data), 2)
            if not chunk:
                os._exit(0)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            self.descriptors += descriptors
            data += chunk
        return bytes(data)


def import_file(path: str) -> ModuleType:
    """Imports a file under its own name with its siblings in reach, as a script has them.

    A file named like an installed module, such as `numba.py`, must not shadow that module.
    """
    folder, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
    taken = "." in name or name in sys.modules
    found = None if taken else importlib.util.find_spec(name)
    if found is not None and found.origin != path:
        taken, shadowed = True, {name: found}
        finder: Any = SimpleNamespace(find_spec=lambda wanted, *_: shadowed.get(wanted))
        sys.meta_path.insert(0, finder)
    if taken:
        name = f"forkcheck_file_{len(sys.modules)}"
    if folder not in sys.path:
        sys.path.insert(0, folder)
    loader = importlib.machinery.SourceFileLoader(name, path)
    module = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(name, loader, origin=path)
    )
    module.__file__ = path
    sys.modules[name] = module
    # Compiled here, so that no `__pycache__` appears beside the user's file.
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), module.__dict__)
    return module


def plain(value: Any) -> Any:
    """Lets `run` return the arrays and scalars of numpy and its kin."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"`run` returned a {type(value).__name__}, which is not a JSON value")


def as_text(text: str) -> str:
    """Cuts text to size, and spells out the lone surrogates that JSON readers refuse."""
    return text[:ERROR_LIMIT].encode(errors="backslashreplace").decode()


class BackgroundCompile(threading.Thread):
    """A second thread, which compiles while the first one goes on answering."""

    def __init__(self, agent: Agent, kernel: Message, endless: bool) -> None:
        super().__init__(daemon=True)
        self.agent, self.kernel, self.endless = agent, kernel, endless
        self.error: BaseException | None = None
        self.gate = threading.Lock()
        self.gate.acquire()
        # Held locks, each to be released when the compile under way has ended.
        self.waiters: list[threading.Lock] = []

    def run(self) -> None:
        self.gate.acquire()
        self.compile()
        while self.endless and self.error is None:
            self.kernel["variant"] += 1
            self.compile()

    def compile(self) -> None:
        try:
            self.agent.compile(self.kernel)
        except BaseException as error:
            self.error = error
        while self.waiters:
            self.waiters.pop().release()

    def await_compile(self) -> None:
        ended = threading.Lock()
        ended.acquire()
        self.waiters.append(ended)
        if self.error is None:
            ended.acquire()


class Agent:
    """One process's adapter and the artifacts that it holds. Each `on_` method is a request."""

    current: Agent
    adapter: ModuleType
    channel: Channel

    def __init__(self) -> None:
        Agent.current = self
        self.artifacts: dict[int, Any] = {}

    def take_standard_input(self) -> None:
        self.attach(0)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)

    def attach(self, descriptor: int) -> None:
        self.channel = Channel(descriptor)
        self.pid = os.getpid()

    def report_ignored_exceptions(self) -> None:
        """Python only prints what a destructor, an exit handler or a thread raises."""

        def reporting(hook: Callable[[Any], object]) -> Callable[[Any], None]:
            def report(event: Any) -> None:
                with contextlib.suppress(Exception):
                    if os.getpid() == self.pid and event.exc_type is not SystemExit:
                        message = f"{event.exc_type.__name__}: {event.exc_value}"
                        self.channel.send({"reply": "ignored", "message": as_text(message)})
                hook(event)

            return report

        sys.unraisablehook = reporting(sys.unraisablehook)
        threading.excepthook = reporting(threading.excepthook)

    def serve(self) -> NoReturn:
        self.report_ignored_exceptions()
        self.channel.send({"reply": "ready"})
        while True:
            request = self.channel.receive()
            if request["request"] == "exit":
                self.channel.send({"reply": "done"})
                if request["now"]:
                    os._exit(0)
                sys.exit(0)
            try:
                self.reply(getattr(self, "on_" + request["request"])(request))
            except BaseException as error:
                self.reply(self.failure(error))

    def reply(self, message: Message) -> None:
        # A copy that the subject forked, and let return, must not answer as well.
        if os.getpid() != self.pid:
            os._exit(0)
        self.channel.send(message)

    @staticmethod
    def failure(error: BaseException) -> Message:
        import traceback

        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        try:
            traceback.print_exception(type(error), error, frames)
        except (OSError, ValueError):
            pass  # The subject closed standard error; the reply still carries the message.
        message = "".join(traceback.format_exception_only(type(error), error)).strip()
        # A bare `assert` is told from another only by its line.
        if frames is not None and not error.args:
            message += f" in `{traceback.extract_tb(frames)[-1].line}`"
        return {"reply": "failed", "message": as_text(message)}

    def on_load(self, request: Message) -> Message:
        self.load_request = request
        OPTIONS.update(request["options"])
        self.adapter = import_file(request["subject"])
        if not callable(getattr(self.adapter, "compile", None)):
            raise TypeError(f"{request['subject']} has no function `compile(kernel)`")
        version = getattr(self.adapter, "__version__", None)
        return {
            "reply": "loaded",
            "version": None if version is None else as_text(str(version)),
            "path": as_text(sys.executable),
            "python": sys.version.split()[0],
        }

    def on_describe(self, _: Message) -> Message:
        import hashlib

        describe = getattr(self.adapter, "target", None)
        target = str(describe(dict(OPTIONS))) if callable(describe) else None
        if target is None:
            # With no word from the adapter, only the same file in the same Python is a match.
            with open(self.adapter.__file__ or "", "rb") as file:
                digest = hashlib.sha256(file.read()).hexdigest()[:16]
            target = f"{sys.implementation.cache_tag}-{digest}"
        return {"reply": "described", "target": as_text(target), "tiers": ["in-process", "worker"]}

    def compile(self, fields: Message) -> Any:
        options = {**OPTIONS, **dict(fields["options"])}
        return self.adapter.compile(SimpleNamespace(**{**fields, "options": options}))

    def dump(self, artifact: Any) -> Message:
        if not (hasattr(self.adapter, "dump") and hasattr(self.adapter, "load")):
            return {"reply": "dumped", "binary": None}
        data = self.adapter.dump(artifact)
        if not isinstance(data, (bytes, bytearray, memoryview)):
            raise TypeError(f"`dump` returned a {type(data).__name__}, not bytes")
        if len(data) > BINARY_LIMIT:
            raise ValueError(f"the binary is {len(data)} bytes, over the limit of 8 MiB")
        return {"reply": "dumped", "binary": binascii.b2a_base64(data, newline=False).decode()}

    def on_compile(self, request: Message) -> Message:
        self.artifacts[request["handle"]] = self.compile(request["kernel"])
        return {"reply": "done"}

    def on_build(self, request: Message) -> Message:
        return self.dump(self.compile(request["kernel"]))

    def on_dump(self, request: Message) -> Message:
        return self.dump(self.artifacts[request["handle"]])

    def on_restore(self, request: Message) -> Message:
        data = binascii.a2b_base64(request["binary"])
        self.artifacts[request["handle"]] = self.adapter.load(data)
        return {"reply": "done"}

    def on_forget(self, request: Message) -> Message:
        self.artifacts.pop(request["handle"], None)
        return {"reply": "done"}

    def on_start_background(self, request: Message) -> Message:
        self.background = BackgroundCompile(self, request["kernel"], request["endless"])
        self.background.start()
        return {"reply": "started", "pid": self.background.native_id}

    def on_resume_background(self, _: Message) -> Message:
        self.background.gate.release()
        return {"reply": "done"}

    def on_check_background(self, request: Message) -> Message:
        if request["waits"]:
            self.background.await_compile()
        if self.background.error is not None:
            raise self.background.error
        return {"reply": "done"}

    def on_join_background(self, _: Message) -> Message:
        self.background.endless = False
        self.background.join()
        if self.background.error is not None:
            raise self.background.error
        return {"reply": "done"}

    def on_expose_locks(self, _: Message) -> Message:
        import forkcheck_locks

        roots = [BackgroundCompile.run.__code__, BackgroundCompile.compile.__code__]
        forkcheck_locks.expose(forkcheck_locks.LockReporter(roots))
        return {"reply": "done"}

    def on_hold(self, request: Message) -> Message:
        from forkcheck_cuda import Hold

        self.hold = Hold(
            binascii.a2b_base64(request["image"]), request["count"], request["seconds"]
        )
        return {"reply": "done"}

    def on_let_go(self, _: Message) -> Message:
        self.hold.stop()
        del self.hold
        return {"reply": "done"}

    def on_become_worker(self, request: Message) -> Message:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return self.on_collector_on(request)

    def on_run(self, request: Message) -> Message:
        run = getattr(self.adapter, "run", lambda _: NotImplemented)
        result = run(self.artifacts[request["handle"]])
        if result is NotImplemented:
            return {"reply": "ran", "result": None}
        # Once through JSON first, so that keys of mixed types become strings that can be sorted.
        value = json.loads(json.dumps(result, default=plain))
        return {"reply": "ran", "result": json.dumps(value, sort_keys=True, separators=(",", ":"))}

    def on_release(self, _: Message) -> Message:
        self.artifacts.clear()
        gc.collect()
        return {"reply": "done"}

    def on_collector_on(self, _: Message) -> Message:
        gc.enable()
        return {"reply": "done"}

    def on_collect_garbage(self, _: Message) -> Message:
        gc.collect()
        return {"reply": "done"}

    def on_start_in_multiprocessing(self, request: Message) -> Message:
        from forkcheck_multiprocessing import start

        given, self.channel.descriptors = self.channel.descriptors, []
        try:
            pid = start(request["start"], request["is_daemon"], given, self.load_request)
            return {"reply": "started", "pid": pid}
        finally:
            for descriptor in given:
                os.close(descriptor)

    def on_start(self, request: Message) -> Message:
        for pid in request["reap"]:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        channel, output = self.channel.descriptors
        self.channel.descriptors.clear()
        try:
            if request["fork"]:
                return self.fork(channel, output)
            actions = [
                (os.POSIX_SPAWN_DUP2, source, target)
                for source, target in ((channel, 0), (output, 1), (output, 2))
            ]
            command = [sys.executable, "-u", SELF]
            if os.environ.get(SEED_VARIABLE):
                os.environ[SEED_VARIABLE] = os.environ["PYTHONHASHSEED"] = str(
                    int(os.environ[SEED_VARIABLE]) + 1
                )
            pid = os.posix_spawn(sys.executable, command, os.environ, file_actions=actions)
            return {"reply": "started", "pid": pid}
        finally:
            os.close(channel)
            os.close(output)

    def fork(self, channel: int, output: int) -> Message:
        pid = os.fork()
        if pid != 0:
            return {"reply": "started", "pid": pid}
        self.become_child(channel, output)
        return {"reply": "ready"}

    def become_child(self, channel: int, output: int) -> None:
        if hasattr(self, "channel"):
            self.channel.socket.close()
        self.attach(channel)
        os.dup2(output, 1)
        os.dup2(output, 2)


if __name__ in ("__main__", "__mp_main__"):
    sys.modules["forkcheck_agent"] = sys.modules[__name__]  # For the built-in adapters.
if __name__ == "__mp_main__" and MAIN_VARIABLE in os.environ:
    Agent().on_load(json.loads(os.environ[MAIN_VARIABLE]))
if __name__ == "__main__":
    # What a compile leaves in cycles must reach the child, and be freed only by `release`.
    gc.disable()
    Agent().take_standard_input()
    Agent.current.serve()
