"""The agent as one zipapp. It is known by its sources, so an unchanged one is never reinstalled."""

from collections.abc import Callable
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from llamawright import agent
from llamawright.agent.system.archive import MAGIC, compiled, digest_of, pack

PACKAGE = "llamawright_agent"
MAIN = f"import sys\nfrom {PACKAGE}.entry.cli import main\nsys.exit(main())\n"
FOLDER = Path(agent.__file__).parent
SUFFIXES = (".py", ".conf", ".js", ".html")

# The bootstrap's answers. Bytecode is worth sending only to the same version of Python.
ALREADY_THERE = "the agent is here"
SEND_IT = "send the agent"
SEND_IT_COMPILED = "send the agent with its bytecode"

# In syntax that any Python 3 parses, so that one which is too old can say so.
BOOTSTRAP = f"""
import importlib.util, os, sys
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
    return pack(_sources())


@cache
def compiled_zipapp() -> bytes:
    return pack(_sources(), _code_of)


@cache
def _sources() -> dict[str, bytes]:
    sources = {"__main__.py": MAIN.encode()}
    for path in sorted(FOLDER.rglob("*")):
        if path.suffix in SUFFIXES:
            sources[f"{PACKAGE}/{path.relative_to(FOLDER)}"] = path.read_bytes()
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
