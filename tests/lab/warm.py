"""A Python that has imported the product already, since importing is most of what a command or a job costs.

The program in warm.c takes Python's arguments. For this checkout's controller and agent, a server forks, and the fork
runs with that program's arguments, folder, environment and streams. Anything else goes to the real Python.
Where the fork would exec, the program does. A signal that is sent to the program does not reach the fork.
"""

import gc
import importlib
import os
import pkgutil
import runpy
import select
import shlex
import socket
import struct
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
INVOKE = ["-m", "invoke", "--search-root", str(CHECKOUT)]
PROGRAM = "LLAMAWRIGHT_LAB_PYTHON"  # the variable that names it; set it to the real one to do without
READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")  # an interpreter that is running would miss a change in these
STREAMS = ("stdin", "stdout", "stderr")


@contextmanager
def server():
    """Serve this process and its children, such as xdist's workers."""
    with tempfile.TemporaryDirectory() as private, socket.socket(socket.AF_UNIX) as listener:
        address, program = f"{private}/socket", f"{private}/python"
        listener.bind(address)
        listener.listen()
        definitions = [f'-DADDRESS="{address}"', f'-DPYTHON="{sys.executable}"']
        subprocess.run(["cc", *definitions, Path(__file__).with_suffix(".c"), "-o", program], check=True)
        command = [sys.executable, "-P", __file__, str(listener.fileno()), private]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            listener.close()  # so that nobody waits for a server that has died
            os.environ[PROGRAM] = program
            yield
            del os.environ[PROGRAM]


def python_for(environment: dict[str, str]) -> str:
    """The warm Python, if there is one and it would behave in this environment as the real one does."""
    names = [name for name in {*environment, *os.environ} if name.startswith(READ_AT_START)]
    if any(environment.get(name) != os.environ.get(name) for name in names):
        return sys.executable
    return os.environ.get(PROGRAM, sys.executable)


class Product:
    """The controller, imported from the checkout, and the agent, imported from its zipapp in memory."""

    def __init__(self, private: Path) -> None:
        self._door = private / "door.pyz"
        sys.path.insert(0, str(CHECKOUT / "src"))
        _learn_types("llamawright.agent", _import_all("llamawright"))
        zipapp = importlib.import_module("llamawright.remote.zipapp")
        self._digest, self._main, self._package = zipapp.agent_digest(), zipapp.MAIN, zipapp.PACKAGE
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(zipapp.compiled_zipapp())
        self._file.flush()
        self._path = f"/proc/self/fd/{self._file.fileno()}"
        sys.path.insert(0, self._path)
        modules = _import_all(zipapp.PACKAGE)
        _learn_types(zipapp.PACKAGE, modules)
        self._located = [module for module in modules if "__file__" in module.__loader__.get_source(module.__name__)]
        gc.freeze()  # or each fork's first collection would copy every page

    def work_for(self, arguments: list[str]) -> Callable[[], object] | None:
        """What Python does with these arguments, or None if they do not run this very product."""
        if arguments[: len(INVOKE)] == INVOKE:
            return partial(self._run_module, *arguments[1:])
        match arguments:
            case ["-I", "-B", "-c", script, *words] if self._digest in words:
                return partial(self._run_script, script, *words)
            case ["-I", archive, *words] if self._is_the_agent(Path(archive)):
                return partial(self._run_agent, archive, *words)
        return None

    def _is_the_agent(self, archive: Path) -> bool:
        with suppress(OSError), archive.open("rb") as file:
            file.seek(-2 * len(self._digest), os.SEEK_END)
            return self._digest.encode() in file.read()
        return False

    def _run_module(self, module: str, *words: str) -> None:
        sys.argv = [module, *words]
        runpy.run_module(module, run_name="__main__", alter_sys=True)

    def _run_script(self, script: str, *words: str) -> None:
        sys.argv = ["-c", *words]
        self._compile_the_door_once()
        exec(script, {"__name__": "__main__"})

    def _run_agent(self, archive: str, *words: str) -> None:
        for module in self._located:  # the agent finds its root by where it lies
            module.__file__ = module.__file__.replace(self._path, archive)
            exec(module.__loader__.get_code(module.__name__), vars(module))
        sys.argv = [archive, *words]
        self._compile_the_door_once()
        exec(self._main, {"__name__": "__main__"})

    def _compile_the_door_once(self) -> None:
        """Each host would spend over a second on the same bytecode."""
        module = sys.modules[f"{self._package}.system.archive"]
        compile_it = module.door_with_bytecode

        def door_with_bytecode() -> bytes:
            if not self._door.exists():
                draft = self._door.with_suffix(f".{os.getpid()}")
                draft.write_bytes(compile_it())
                draft.rename(self._door)
            return self._door.read_bytes()

        module.door_with_bytecode = door_with_bytecode


def _learn_types(agent: str, modules: list) -> None:
    """Have the codec work out each dataclass, which it would otherwise do in every fork."""
    codec = sys.modules[f"{agent}.store.codec"]
    for module in modules:
        for kind in vars(module).values():
            if isinstance(kind, type) and is_dataclass(kind):
                with suppress(NameError, TypeError, IndexError, RecursionError):  # it is never stored
                    codec.hints_of(kind)
                    codec.decode(kind, None)


def _import_all(name: str) -> list:
    modules = [importlib.import_module(name)]
    for listed in pkgutil.walk_packages(modules[0].__path__, f"{name}."):
        modules.append(importlib.import_module(listed.name))
    return modules


def _serve(listener: socket.socket, private: Path) -> None:
    """Fork for each caller, until standard input ends. If the product does not import, the real Python shows why."""
    product = None
    forks = {}  # each one's pid and caller, by a descriptor that is readable once it has ended
    while sys.stdin not in (ready := select.select([listener, sys.stdin, *forks], [], [])[0]):
        for ended in forks.keys() & ready:
            pid, connection = forks.pop(ended)
            os.close(ended)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with connection:
                _have_it_run(connection, f"exit {status}" if status >= 0 else f"kill {status} $$")
        if listener not in ready:
            continue
        product = product or Product(private)  # not before, since many runs start no command
        connection = listener.accept()[0]
        if pid := os.fork():
            forks[os.pidfd_open(pid)] = pid, connection
            continue
        try:
            listener.close()
            for descriptor, (_, anothers) in forks.items():
                os.close(descriptor)
                anothers.close()
            _attend(connection, product)
        finally:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            os._exit(0)


def _attend(connection: socket.socket, product: Product) -> None:
    """Run the caller's work, and end this process. Returning declines it."""
    _, streams, _, _ = socket.recv_fds(connection, 1, len(STREAMS))
    (pid,) = struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("i")))
    caller = Path(f"/proc/{pid}")
    program, *arguments = _words(caller / "cmdline")
    work = product.work_for(arguments)
    if not work:
        return
    _take_streams(streams)
    os.chdir(caller / "cwd")
    os.environ.clear()
    os.environ.update(word.split("=", 1) for word in _words(caller / "environ"))
    os.execve = partial(_exec_really, os.execve, {program: sys.executable})
    sys.executable = program
    is_detached = os.getsid(pid) != os.getsid(0)
    connection.sendall(b".")
    os.execvpe = partial(_exec_in_the_caller, connection)
    if is_detached:
        os.setsid()
    os._exit(_exit_status_of(work))


def _exec_really(execve, real_programs, path, words, environment):
    """Another fork would not inherit this one's open files, such as the watch's lock."""
    real = real_programs.get(path)
    execve(real or path, [real, *words[1:]] if real else words, environment)


def _exec_in_the_caller(connection: socket.socket, _: str, argv: list[str], environment: dict[str, str]) -> None:
    """The launcher becomes a server, which must be the very process that was started."""
    variables = [f"{name}={value}" for name, value in environment.items()]
    command = shlex.join(["/usr/bin/env", "-i", *variables, *argv])
    _have_it_run(connection, f"cd {shlex.quote(str(Path.cwd()))} && exec {command}")
    os._exit(0)


def _have_it_run(connection: socket.socket, script: str) -> None:
    """The caller takes the first script that it is sent."""
    with suppress(OSError):  # it has gone, or has become something else
        connection.sendall(os.fsencode(script) + b"\0")


def _take_streams(descriptors: list[int]) -> None:
    for number, name in enumerate(STREAMS):
        os.dup2(descriptors[number], number)
        os.close(descriptors[number])
        # The old object remembers what kind of file it had.
        mode = "r" if name == "stdin" else "w"
        stream = open(number, mode, buffering=1, errors=getattr(sys, name).errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)


def _exit_status_of(work: Callable[[], object]) -> int:
    try:
        work()
    except SystemExit as ending:
        if not isinstance(ending.code, str):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
    return 0


def _words(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).split("\0")[:-1]


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]))
