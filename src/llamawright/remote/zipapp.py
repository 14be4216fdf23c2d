"""The agent as one zipapp. The same source gives the same bytes, so an unchanged agent is never reinstalled."""

import io
import zipfile
from functools import cache
from pathlib import Path

from llamawright import agent

PACKAGE = "llamawright_agent"
MAIN = f"import sys\nfrom {PACKAGE}.cli import main\nsys.exit(main())\n"

# Reads the zipapp from standard input into memory and runs it there. One line, in syntax that any
# Python 3 parses, so that one which is too old can say so.
BOOTSTRAP = "; ".join(
    [
        "import os, sys",
        'sys.version_info < (3, 10) and sys.exit("its python3 is older than 3.10")',
        'sys.platform == "linux" or sys.exit("it does not run Linux")',
        'f = os.fdopen(os.memfd_create("agent"), "wb")',
        "f.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))",
        "f.flush()",
        'sys.path.insert(0, "/proc/self/fd/%d" % f.fileno())',
        f"from {PACKAGE}.calls import answer",
        "sys.exit(answer())",
    ]
)


@cache
def agent_zipapp() -> bytes:
    folder = Path(agent.__file__).parent
    files = {f"{PACKAGE}/{path.relative_to(folder)}": path.read_bytes() for path in sorted(folder.rglob("*.py"))}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {"__main__.py": MAIN.encode(), **files}.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # stored, since a Python may lack zlib
    return buffer.getvalue()
