"""The agent as one zipapp. The same source gives the same bytes, so an unchanged agent is never reinstalled."""

import io
import zipfile
from functools import cache
from pathlib import Path

from llamawright import agent
from llamawright.agent.archive import digest_of

PACKAGE = "llamawright_agent"
MAIN = f"import sys\nfrom {PACKAGE}.cli import main\nsys.exit(main())\n"

SEND_IT, ALREADY_THERE = "send the agent", "the agent is here"

# In syntax that any Python 3 parses, so that one which is too old can say so.
BOOTSTRAP = f"""
import importlib.util, os, sys
sys.version_info < (3, 10) and sys.exit("its python3 is older than 3.10")
sys.platform == "linux" or sys.exit("it does not run Linux")
installed, stamp = sys.argv[1], (sys.argv[2] + importlib.util.MAGIC_NUMBER.hex()).encode()
f = os.path.isfile(installed) and os.access(installed, os.R_OK) and open(installed, "rb")
if not (f and os.fstat(f.fileno()).st_uid == os.geteuid() and f.read().endswith(stamp)):
    installed and print("{SEND_IT}", flush=True)
    if hasattr(os, "memfd_create"):  # which conda's and other portable builds lack
        f = os.fdopen(os.memfd_create("agent"), "wb")
    else:
        f = importlib.import_module("tempfile").TemporaryFile()
    f.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
    f.flush()
else:
    print("{ALREADY_THERE}", flush=True)
sys.path.insert(0, "/proc/self/fd/%d" % f.fileno())
from {PACKAGE}.calls import answer
os._exit(answer())  # nothing is buffered, and taking the interpreter apart costs a tenth of a look
"""


@cache
def agent_digest() -> str:
    return digest_of(_sources())


@cache
def agent_zipapp() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _sources().items():
            archive.writestr(zipfile.ZipInfo(name), content)  # stored, since a Python may lack zlib
    return buffer.getvalue()


@cache
def _sources() -> dict[str, bytes]:
    folder = Path(agent.__file__).parent
    files = {
        f"{PACKAGE}/{path.relative_to(folder)}": path.read_bytes()
        for path in sorted(folder.rglob("*.py"))
    }
    return {"__main__.py": MAIN.encode(), **files}
