"""Our own parsers, on seeded mutations of good input. Each may accept or refuse, and do nothing else."""

import io
import random
from contextlib import suppress
from pathlib import Path

import pytest

from llamawright.agent.engines import ENGINES
from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.hardware.cpu import parse_cpuinfo
from llamawright.agent.models import footprint
from llamawright.agent.models.gguf import read_header
from llamawright.agent.models.shape import Shape
from llamawright.agent.spec import EngineSpec, ServerSpec
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.config.text import decoded
from llamawright.importer.host_text import host_text, servers_in
from tests.config.test_importing import WAYS
from tests.lab import gguf
from tests.lab.awkward import PIECES
from tests.lab.controller import CHECKOUT

FILE = Path("fuzzed")
NUMBERS = [number.to_bytes(size, "little") for number in (0, 1, 8, 9, 2**31, 2**32 - 1) for size in (4, 8)]
WORDS = """-m --port --host -c -fa --spec-type --draft-max -ot -ngl -ctk --no-mmap --api-key -hf -md -v -p -e docker run
    sudo numactl sh -c cd export llama-server ExecStart= Environment= cmd: image: &a *a <<: 0 -1 1e999 nan
    99999999999999999999 \u00b2 \u2028 \ufeff \x00 \x85 lm asimd avx2 flags Features""".split()  # noqa: SIM905
TEXTS = [piece.encode() for piece in (*PIECES, *WORDS, *(f" {word} " for word in WORDS))]


def mutated(dice, samples, inserts):
    data = bytearray(dice.choice(samples))
    for _ in range(dice.randint(1, 4)):
        at, other, insert = dice.randrange(len(data) + 1), dice.choice(samples), dice.choice(inserts)
        span, new = dice.choice(
            [
                (0, insert),
                (len(insert), insert),
                (dice.randint(1, 12), b""),
                (1, dice.randbytes(1)),
                (0, other[at : at + 40]),
            ]
        )
        data[at : at + span] = new
    return bytes(data)


def a_header(data):
    shape = Shape.of_parts([read_header(io.BytesIO(data), 1 << 34, "fuzzed")])
    for engine in ENGINES:
        assert footprint.footprint({"model": shape}, ServerSpec(model=()), engine).total >= 0
        footprint.longest_context({"model": shape}, ServerSpec(model=()), engine, 1 << 35)
    shape.weights_read_per_token(), shape.cache_read_per_token(100, None, None)


def a_command(data):
    text = host_text(servers_in(decoded(data, FILE), FILE), "ssh: box.lan\n")
    document = Document(FILE, text.encode())
    with suppress(BadInput):  # which the user is shown, as something to mend
        parse_host(document)


def a_cpuinfo(data):
    cpu = parse_cpuinfo(decoded(data, FILE))
    for engine in ENGINES.values():
        with suppress(BadInput):
            engine.cmake_options(EngineSpec(), cpu, engine.usable_features(cpu))


def a_host_file(data):
    parse_host(Document(FILE, data))


def headers():
    return [gguf.header(*layout())[0] for layout in (gguf.experts, gguf.hybrid, gguf.sliding_window)]


TARGETS = {
    a_header: (headers, NUMBERS),
    a_command: (lambda: [text.encode() for text in WAYS], TEXTS),
    a_cpuinfo: (
        lambda: [
            b"model name: a\nflags: lm avx avx2 fma\n\nflags: lm avx avx2\n",
            b"Features: asimd asimddp sve\nCPU part: 1",
        ],
        TEXTS,
    ),
    a_host_file: (lambda: [path.read_bytes() for path in sorted(CHECKOUT.glob("hosts/*.yaml"))], TEXTS),
}


@pytest.mark.parametrize("cases", [300, pytest.param(20_000, marks=pytest.mark.extended)])
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_it_accepts_or_refuses(target, cases):
    (samples, inserts), endings, faults = (TARGETS[target][0](), TARGETS[target][1]), set(), {}
    for seed in range(cases):
        try:
            target(data := mutated(random.Random(seed), samples, inserts))
            endings.add("accepted")
        except Failure:
            endings.add("refused")
        except Exception as error:
            faults.setdefault(repr(error)[:40], (seed, data[:300]))
    assert faults == {} and endings == {"accepted", "refused"}
