"""The life of the process, in the real order: parse, report, bind, load, serve."""

import contextlib
import ctypes
import os
import resource
import signal
import sys
import threading
import time
from io import TextIOBase
from pathlib import Path

import build
import flags
import weights
from build import FAULTS, IK


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes here are staged
    options = flags.parse(arguments())
    hide_the_interpreter()
    keys = read_keys(options)
    if not IK and not Path(options.get("--slot-save-path", ".")).is_dir():
        sys.exit('error while handling argument "--slot-save-path": not a directory')
    report_system(options)

    from api import Api  # not before, since many runs only try a flag
    from engine import Engine
    from web import Server

    host, port = options.get("--host", "127.0.0.1"), int(options.get("--port", 8080 if IK else 9931))
    try:
        server = Server(host, port, Api(Engine(options, seed=port), options), keys)
    except OSError:
        sys.exit(f"couldn't bind HTTP server socket, hostname: {host}, port: {port}")
    serving = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
    if not IK:
        serving.start()
    load(options, port)
    server.loaded = True
    if IK:
        serving.start()
    signal.signal(signal.SIGTERM, lambda *_: stop(server))
    log(f"model loaded, listening on http://{host}:{port}")

    serving.join(FAULTS.crash_after)
    os.abort()


def arguments() -> list[str]:
    """Under the name `llama` it is upstream's single program, which wants a command first."""
    if Path(sys.argv[0]).name != "llama":
        return sys.argv[1:]
    if sys.argv[1:2] not in (["serve"], ["server"]):
        sys.exit(f"error: unknown command {sys.argv[1:2]}")
    return sys.argv[2:]


def hide_the_interpreter() -> None:
    """In /proc, the command line should be the one that was given, as a real server's is."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(") ")[2].split()[45:47])
    ctypes.memmove(start, b"\0".join(map(os.fsencode, sys.argv)).ljust(end - start, b"\0"), end - start)


def stop(server) -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    server.abandon_requests()
    os._exit(0)


def read_keys(options: dict[str, str]) -> list[str]:
    keys = [options.get("--api-key", "")]
    if path := options.get("--api-key-file"):
        try:
            keys += [line for line in Path(path).read_text().splitlines() if IK or not line.startswith("#")]
        except OSError:
            sys.exit(f"error: failed to open file '{path}'")
    return [key for key in keys if key]


def report_system(options: dict[str, str]) -> None:
    threads, total = options.get("--threads", os.cpu_count()), os.cpu_count()
    if IK:
        fields = f'n_threads={threads} total_threads={total} system_info="{build.system_info()}"'
        log(f"INFO [{'main':>24}] system info | {fields}", sys.stdout)
    elif int(options.get("--verbosity", 3)) >= 4 or "--verbose" in options:
        log(f"cmn  common_param: system_info: n_threads = {threads} / {total} | {build.system_info()}")


def load(options: dict[str, str], port: int) -> None:
    for path in [options.get("--model", ""), *filter(None, map(options.get, ["--model-draft", "--mmproj"]))]:
        try:
            with Path(path).open("rb") as model:
                if model.read(4) != b"GGUF":
                    sys.exit(f"failed to load model '{path}': invalid magic characters")
                if not weights.is_whole(model):
                    sys.exit(f"failed to load model '{path}': model is corrupted or incomplete")
        except OSError as error:
            sys.exit(f"failed to load model '{path}': {error.strerror}")
    if FAULTS.no_start:
        sys.exit("failed to load model: this commit does not start")
    if IK:
        log(f"{'=' * 39} HAVE_FANCY_SIMD is {'defined' if build.has_fancy_simd() else 'NOT defined'}")
    time.sleep(FAULTS.load_seconds)
    if FAULTS.hang:
        threading.Event().wait()
    if port == FAULTS.crash_on_port:
        os.abort()


def log(line: str, stream: TextIOBase = sys.stderr) -> None:
    with contextlib.suppress(OSError):  # a full disk does not stop the real servers
        print(line, file=stream, flush=True)


main()
