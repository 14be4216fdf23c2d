"""What users and stored data depend on, as values that can be held against those of a release.

The files in `tests/fixtures/pins` hold what these functions gave at commit 1de977d. They are never regenerated.
"""

import json
from pathlib import Path

from llamawright.agent.builds.recipe import settings_key, source_key
from llamawright.agent.generations import overlay
from llamawright.agent.generations.candidate import from_host_file
from llamawright.agent.generations.rejections import attempt_key
from llamawright.agent.hardware.cpu import Cpu
from llamawright.agent.hardware.facts import Facts
from llamawright.agent.hardware.resources import Cores, Memory
from llamawright.agent.hardware.software import Software
from llamawright.agent.host import Host
from llamawright.agent.models.store import sources_key
from llamawright.agent.spec.request import Setup
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import Build, Model
from llamawright.agent.tuning.levers import LEVER_NAMES
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.steps.runner import STEPS
from llamawright.tasks import ns
from tests.lab.controller import CHECKOUT
from tests.lab.reporter import Notes

GIB = 1 << 30
COMMIT = "0123456789abcdef0123456789abcdef01234567"
SOFTWARE = Software("6.12.0", "", "", "c++ 14.2.0", "glibc 2.41")
AVX2 = "lm sse2 pni ssse3 sse4_1 sse4_2 popcnt avx avx2 fma f16c bmi2"
CPUS = {
    "avx2": Cpu("x86_64", "A desktop", tuple(AVX2.split())),
    "avx512": Cpu(
        "x86_64", "A server", tuple(f"{AVX2} avx512f avx512cd avx512vl avx512dq avx512bw avx512_vnni".split())
    ),
    "arm": Cpu("aarch64", "A board", ("fp", "asimd", "fphp", "asimdhp", "asimddp")),
}
HOST_FILES = {
    "smallest": "servers: {chat: {model: /nowhere/a.gguf}}",
    "ik": """
engine: {name: ik_llama.cpp, ref: main, lto: true, cmake: {GGML_CCACHE: 'OFF'}}
servers:
  chat:
    model: hf:owner/model:Q6_K
    draft: hf:owner/draft:Q8_0
    speculation: mtp
    draft_length: 3
    context: 32k
    cache_type_k: q8_0
    listen: 0.0.0.0
    port: 8888
    temperature: 0
    jinja: false
    args: [--no-slots]
""",
    "several": """
engine: {name: auto, openblas: true, other: /srv/ik}
servers:
  chat: {model: /nowhere/a.gguf, idle_unload: 10m, wrapper: [numactl, -N0], environment: {A: b}, threads: 3}
  embed: {model: /nowhere/e.gguf, kind: embedding, port: 8081, engine: ik_llama.cpp, idle_unload: 1m, inner_port: 9000}
  vision: {model: /nowhere/v.gguf, mmproj: /nowhere/p.gguf, port: 8082, flash_attention: false, load_mode: mlock}
""",
}
NAMED_BY_THE_USER = ("hosts", "servers", "diagnoses")


def released(name):
    return json.loads((CHECKOUT / f"tests/fixtures/pins/{name}.json").read_text())


def host_with(text, cpu):
    spec = parse_host(Document(Path("box.yaml"), f"local: true\n{text}".encode())).spec
    host = Host(Layout(Path("/nowhere/root")), Setup(spec, "user", "/nowhere"), Notes())
    host.facts = Facts(cpu, Cores(16, 8, 1), Memory(64 * GIB, 60 * GIB), (), SOFTWARE)
    return host


def fingerprints():
    """A change in any of these would rebuild, restart, retry or retune every host that has one like it."""
    found = {}
    for title, text in HOST_FILES.items():
        for cpu_name, cpu in CPUS.items():
            for wanted in from_host_file(host_with(text, cpu)):
                found[f"{title} {cpu_name} {wanted.name}"] = _fingerprints_of(wanted)
    return found


def moved_behind_a_door():
    """The servers with `idle_unload`, which systemd's proxy used to serve."""
    return [
        f"{title} {cpu_name} {name}"
        for title, text in HOST_FILES.items()
        for cpu_name, cpu in CPUS.items()
        for name, server in host_with(text, cpu).spec.servers.items()
        if server.idle_unload
    ]


def _fingerprints_of(wanted):
    build_id = wanted.recipe.build_id(COMMIT)
    build = Build(build_id, wanted.recipe.engine.name, COMMIT, "b1", "", {}, (), (), SOFTWARE, 0, 0)
    models = {role: Model(f"/nowhere/{role}.gguf", "", GIB, role, 0) for role in wanted.sources}
    found = {
        "build": build_id,
        "recipe": wanted.recipe.fingerprint,
        "source": source_key(wanted.engine),
        "engine settings": settings_key(wanted.engine),
        "model": sources_key(wanted.host, wanted.settings.model),
        "generation": wanted.key(build, models),
        "tuning": overlay.facts_of(wanted.host, wanted.settings, wanted.engine),
    }
    if not wanted.settings.mmproj:  # that release left the projector out, which was wrong
        found["attempt"] = attempt_key(wanted, COMMIT)
        found["any attempt"] = attempt_key(wanted, None)
    return found


def names():
    """Tasks with their flags and defaults, playbook steps, and the levers that --skip takes."""
    tasks = {
        context.name: {flag: repr(argument.default) for flag, argument in context.flags.items()}
        for context in ns.to_contexts()
        if ns[context.name].body.__module__.startswith("llamawright.")
    }
    return {"tasks": tasks, "steps": dict.fromkeys(STEPS), "levers": dict.fromkeys(LEVER_NAMES)}


def setting_paths(schema, path=""):
    """The keys of a host file, from its JSON Schema."""
    if isinstance(schema, list):
        return {found for each in schema for found in setting_paths(each, path)}
    if not isinstance(schema, dict):
        return set()
    paths = setting_paths([value for key, value in schema.items() if key != "properties"], path)
    for key, value in schema.get("properties", {}).items():
        paths |= {f"{path}.{key}", *setting_paths(value, f"{path}.{key}")}
    return paths


def documents(host, workload):
    """What each task prints with --json, on a host that is not provisioned yet."""
    found = {}

    def run(task, *words, title=None, **options):
        found[title or task] = sorted(key_paths(host.run(task, "--json", *words, **options).json))

    command = host.folder / "command.sh"
    command.write_text("llama-server -m /models/a.gguf --port 8080 --no-slots\n")
    run("import-command", "--file", command, host=False)
    run("init", "--host", "other", "--dry", host=False)
    run("check")
    run("plan")
    run("provision")
    run("detect")
    run("advise")
    run("logs")
    run("bench", "--depth", "64", "--concurrency", "1", "--rounds", "2")
    others = ",".join(name for name in LEVER_NAMES if name != "flash-attention")
    run("tune", "--workload", workload, "--skip", others)
    host.upstream.commit()
    run("rebuild")
    run("status")
    run("rollback")
    host.upstream.commit(no_start=True)
    run("rebuild", title="rebuild, rejected", expect=3)
    run("bisect")
    run("history")
    run("report")
    run("gc")
    run("destroy", "--yes")
    run("status", "--host", "nobody", title="a failure", host=False, expect=2)
    return found


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict) or path.endswith((".cmake", ".change")):  # their keys depend on the machine
        return set()
    paths = set()
    for key, item in value.items():
        own = f"{path}.*" if path.rpartition(".")[2] in NAMED_BY_THE_USER else f"{path}.{key}"
        paths |= {own, *key_paths(item, own)}
    return {each for each in paths if ".gpus[]" not in each}


def differences(today, then, path=""):
    """What a release had that is now missing or different. Additions are fine."""
    if not isinstance(then, dict):
        return [] if today == then else [f"{path}: {then} is now {today}"]
    missing = [f"{path}/{key} is gone" for key in then if key not in today]
    kept = [key for key in then if key in today]
    return missing + [line for key in kept for line in differences(today[key], then[key], f"{path}/{key}")]
