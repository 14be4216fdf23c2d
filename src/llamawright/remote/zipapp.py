"""The agent as one zipapp. It is known by its sources, so an unchanged one is never reinstalled."""

import io
import zipfile
from collections.abc import Callable
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType

from llamawright import agent
from llamawright.agent.errors import Failure
from llamawright.agent.system.archive import DOOR, DOOR_DIGEST, MAGIC, compiled, digest_of, pack

PACKAGE = "llamawright_agent"
MAIN = f"import sys\nfrom {PACKAGE}.entry.cli import main\nsys.exit(main())\n"
FOLDER = Path(agent.__file__).parent
DOOR_MAIN = "from llamawright.door.process import main\nmain()\n"
# All that the door imports. Each works as pure Python, on Python 3.10 and later.
DOOR_LIBRARIES = (
    *("aiohttp", "aiohappyeyeballs", "aiosignal", "async_timeout", "attr", "frozenlist"),
    *("idna", "multidict", "propcache", "typing_extensions", "yarl"),
)
DOOR_SOURCES = (
    *("__init__.py", "door/**/*.py", "door/page/*.*", "agent/__init__.py", "agent/errors.py"),
    *("agent/door/__init__.py", "agent/door/description.py", "agent/door/folder.py"),
    *("agent/door/table.py", "agent/door/too_long.py", "agent/door/usage.py"),
    *("agent/spec/*.py", "agent/store/__init__.py", "agent/store/codec.py"),
    *("agent/system/__init__.py", "agent/system/prometheus.py"),
)

# The bootstrap's answers. Bytecode is worth sending only to the same version of Python.
ALREADY_THERE = "the agent is here"
SEND_IT = "send the agent"
SEND_IT_COMPILED = "send the agent with its bytecode"

# In syntax that any Python 3 parses, so that one which is too old can say so.
BOOTSTRAP = f"""
import gc, importlib.util, os, sys
gc.set_threshold(100000)  # or collecting takes a fifth of its start
sys.version_info < (3, 10) and sys.exit("its python3 is older than 3.10")
sys.platform == "linux" or sys.exit("it does not run Linux")
magic = importlib.util.MAGIC_NUMBER.hex()
installed, stamp = sys.argv[1], (sys.argv[2] + magic).encode()
f = os.path.isfile(installed) and os.access(installed, os.R_OK) and open(installed, "rb")
if not (f and os.fstat(f.fileno()).st_uid == os.geteuid() and f.read().endswith(stamp)):
    print("{SEND_IT_COMPILED}" if magic == "{MAGIC}" else "{SEND_IT}", flush=True)
    if hasattr(os, "memfd_create"):  # which conda's and other portable builds lack
        f = os.fdopen(os.memfd_create("agent"), "wb")
    else:
        f = importlib.import_module("tempfile").TemporaryFile()
    f.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
    f.flush()
else:
    print("{ALREADY_THERE}", flush=True)
sys.path.insert(0, "/proc/self/fd/%d" % f.fileno())
from {PACKAGE}.entry.calls import answer
os._exit(answer())  # nothing is buffered, and taking the interpreter apart costs a tenth of a look
"""


def zipapp_asked_for(read_line: Callable[[], bytes]) -> bytes | None:
    """Read the bootstrap's answer, and return what to send. None if it has the agent, or ended."""
    for line in iter(read_line, b""):
        answer = line.decode(errors="replace").rstrip()  # a login script may chatter first
        if answer.endswith(ALREADY_THERE):
            return None
        if answer.endswith(SEND_IT):
            return agent_zipapp()
        if answer.endswith(SEND_IT_COMPILED):
            return compiled_zipapp()
    return None


@cache
def agent_digest() -> str:
    return digest_of(_sources())


@cache
def agent_zipapp() -> bytes:
    return pack(_sources() | {DOOR: door_zipapp()})


@cache
def compiled_zipapp() -> bytes:
    return pack(_sources() | {DOOR: door_zipapp()}, _code_of)


@cache
def _sources() -> dict[str, bytes]:
    sources = {"__main__.py": MAIN.encode(), DOOR_DIGEST: digest_of(_door_sources()).encode()}
    for path in sorted(FOLDER.rglob("*.py")):
        sources[f"{PACKAGE}/{path.relative_to(FOLDER)}"] = path.read_bytes()
    return sources


@cache
def door_zipapp() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in _door_sources().items():
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


@cache
def _door_sources() -> dict[str, bytes]:
    """Take the libraries from this installation, without their compiled parts."""
    sources = {"__main__.py": DOOR_MAIN.encode()}
    for pattern in DOOR_SOURCES:
        for path in sorted(FOLDER.parent.glob(pattern)):
            sources[f"llamawright/{path.relative_to(FOLDER.parent)}"] = path.read_bytes()
    for library in DOOR_LIBRARIES:
        found = find_spec(library)
        if found is None or found.origin is None:
            raise Failure(f"This installation lacks {library}.", "Install llamawright again.")
        main = Path(found.origin)
        is_a_package = main.stem == "__init__"
        for path in sorted(main.parent.rglob("*.py")) if is_a_package else [main]:
            sources[str(path.relative_to(main.parents[is_a_package]))] = path.read_bytes()
    return sources


def _code_of(name: str, source: bytes) -> CodeType:
    """Take a module's code from Python's own cache of bytecode, which compiles it if need be."""
    if not name.startswith(PACKAGE):
        return compiled(name, source)
    path = FOLDER / Path(name).relative_to(PACKAGE)
    code = SourceFileLoader(name, str(path)).get_code(name)
    assert code
    return _renamed(code, name)


def _renamed(code: CodeType, name: str) -> CodeType:
    """Give the code its file's name in the zipapp, so that no path of ours reaches a host."""
    constants = tuple(
        _renamed(constant, name) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    )
    return code.replace(co_filename=name, co_consts=constants)
