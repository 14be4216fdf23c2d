"""What a container runs, where only its image's entry point would tell."""

import re
from itertools import pairwise
from pathlib import PurePosixPath

from llamawright.agent.system.processes import SERVING_COMMANDS
from llamawright.importer import variables
from llamawright.importer.invocation import USUAL_PORTS, Container, Invocation
from llamawright.importer.words import UNKNOWN

OFFICIAL = re.compile(r"(ggml-org|ggerganov)/llama\.cpp:server")  # it sets the address and port
LLAMA = re.compile(r"(?<!o)llama", re.IGNORECASE)
LLAMA_SWAP = re.compile(r"llama[-_]?swap", re.IGNORECASE)
# These take the same model files, and some of the same flags, or only fetch the files.
ANOTHER_PROGRAM = re.compile(
    r"python|vllm|sglang|ollama|kobold|whisper|diffusion|webui|curl|wget|download|:light",
    re.IGNORECASE,
)
TOOLBOX = "tools.sh"  # the entry point of the `full` image, whose first flag chooses a program
SERVER_OF_THE_TOOLBOX = ("--server", "-s")


def command_of(run: Invocation, container: Container) -> list[str]:
    """The whole command, or nothing if it is that of an image which is no llama-server."""
    image, args, entrypoint = container.image, run.args, container.entrypoint
    if entrypoint and PurePosixPath(entrypoint[0]).name != TOOLBOX:
        return entrypoint + args
    args = entrypoint[1:] + args
    first = "".join(args[:1])
    if first in SERVING_COMMANDS and LLAMA.search(image):
        return ["llama", *args]
    if first and not first.startswith(("-", UNKNOWN)):
        return args
    if LLAMA_SWAP.search(image):
        return _of_llama_swap(image, args)
    if first in SERVER_OF_THE_TOOLBOX and (first != "-s" or ":full" in image):
        args = args[1:]
    elif ":full" in image or entrypoint:
        return []
    if not _is_a_server(run, container, args):
        return []
    if not LLAMA.search(image):
        run.notes.append(f"The container {image} is taken for a llama-server.")
    return ["llama-server", *args]


def folder_of(image: str) -> str | None:
    """Where a well-known image starts its command."""
    if "mostlygeek/llama-swap" in image:
        return "/models" if "unified" in image else "/app"
    return "/app" if "ggml-org/llama.cpp" in image else None


def _of_llama_swap(image: str, args: list[str]) -> list[str]:
    if "unified" in image:
        return ["llama-swap", *(args or ["-config", "/etc/llama-swap/config/config.yaml"])]
    return ["llama-swap", "-config", "/app/config.yaml", *args]


def _is_a_server(run: Invocation, container: Container, args: list[str]) -> bool:
    """One sign is too little: services share their names, variables and model files."""
    if OFFICIAL.search(container.image):
        return True
    if ANOTHER_PROGRAM.search(container.image.rpartition("/")[2]):
        return False
    words = [part for word in args for part in word.split("=", 1)]
    models = [pair for pair in pairwise(words) if variables.MODEL_FLAG.fullmatch(pair[0])]
    if any(flag not in ("-m", "--model") or ".gguf" in value for flag, value in models):
        return True
    ports = {
        *USUAL_PORTS,
        run.environment.get("LLAMA_ARG_PORT"),
        dict(pairwise(words)).get("--port"),
    }
    signs = [
        LLAMA.search(container.image),
        models or any(map(variables.MODEL_VARIABLE.match, run.environment)),
        container.shares_the_network or any(each.inside in ports for each in container.ports),
    ]
    return sum(map(bool, signs)) >= 2
