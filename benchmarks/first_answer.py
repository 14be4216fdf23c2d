"""How soon a new host answers: from a prebuilt archive in a guest, and with a slow download. Needs root."""

import argparse
import hashlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import longest_gap, seconds_for
from tests.lab import real_archive
from tests.lab.controller import Poller, eventually
from tests.lab.engines import COMPILE_PATIENCE, RealUpstream
from tests.lab.hub import Hub
from tests.lab.local import local_host
from tests.lab.releases import Releases, pack
from tests.lab.ssh_host import ssh_host
from tests.lab.upstream import tiny_gguf

TAG = "b1001"
MODEL_SIZE = 64 << 20


def from_an_archive(folder: Path, model: Path) -> None:
    upstream = RealUpstream(folder / "llama.cpp")
    subprocess.run(["git", "tag", TAG], cwd=upstream.path, check=True)
    archive = pack(real_archive.programs(), TAG)
    binds = {upstream.path: "/srv/llama.cpp", model: "/srv/real.gguf"}
    with ssh_host(folder, binds=binds) as host, Releases(host.guest.network.gateway) as releases:
        releases.publish(TAG, archive)
        host.write(
            engine={"source": "/srv/llama.cpp", "releases": releases.url},
            servers={"chat": {"model": "/srv/real.gguf", "context": 4096}},
            trust_http=True,
            door={"listen": "0.0.0.0", "api_key": False},
        )
        with Poller(host.url, every=1) as client:
            began = time.monotonic()
            print(host.run("provision").err, end="")
            returned = time.monotonic() - began
            first = eventually(lambda: client.answered)[0]
            print(f"the first answer came after {first - began:.0f} s; provision took {returned:.0f} s", flush=True)
            eventually(lambda: host.runs()[-1]["action"] == "rebuild", COMPILE_PATIENCE)
        (outcome,) = host.runs()[-1]["outcomes"]
        lost = [moment for moment in client.failed if moment > first]
        print(f"its own build, after {time.monotonic() - began:.0f} s: {outcome['verdict']} {outcome['cause']}")
        print(f"{len(client.answered)} requests were answered and {len(lost)} lost;", end=" ")
        print(f"the longest time between two answers was {longest_gap(client.answered):.1f} s", flush=True)


def with_a_slow_download(folder: Path, seconds: float) -> None:
    """The stand-in's compile and the download each take that long."""
    with local_host(folder) as host, Hub() as hub:
        host.upstream.commit(compile_seconds=seconds)
        source = host.upstream.archive()
        hub.add("lab/model", {"model-Q8_0.gguf": tiny_gguf(folder / "large.gguf", MODEL_SIZE)})
        hub.bytes_per_second = MODEL_SIZE / seconds
        host.write(
            hf_endpoint=hub.url,
            engine={"source": hub.publish("source.tar.gz", source), "sha256": hashlib.sha256(source).hexdigest()},
            servers={"chat": {"model": "hf:lab/model:Q8_0"}},
        )
        taken = seconds_for(lambda: host.run("provision"))
    print(f"a compile and a download of {seconds:.0f} s each: {taken:.0f} s, or {taken / seconds:.2f} times the longer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--only", choices=("archive", "download"))
    parser.add_argument("--seconds", type=float, default=180, help="of the slow compile, and of the slow download")
    arguments = parser.parse_args()
    print(f"load average at the start: {os.getloadavg()[0]:.1f}", flush=True)
    if arguments.only != "download":
        with tempfile.TemporaryDirectory() as folder:
            from_an_archive(Path(folder), arguments.model.resolve())
    if arguments.only != "archive":
        with tempfile.TemporaryDirectory() as folder:
            with_a_slow_download(Path(folder), arguments.seconds)


if __name__ == "__main__":
    main()
