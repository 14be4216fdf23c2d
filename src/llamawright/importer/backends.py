"""Whether the old server used a GPU, and of which kind."""

import re

from llamawright.agent.engines.engine import Spelling
from llamawright.importer import dialects
from llamawright.importer.invocation import Invocation
from llamawright.importer.variables import meaning_of
from llamawright.importer.words import MAYBE, UNKNOWN

SIGNS = {"vulkan": r"vulkan|ggml_vk_", "hip": r"rocm|\bhip_|\bhsa_", "cuda": "cuda"}
DEVICE_FLAGS = ("-dev", "--device")
GPU_FLAGS = """
    gpu_layers cpu_moe_layers override_tensors -dev --device -ts --tensor-split -mg --main-gpu
    -sm --split-mode -cmoe --cpu-moe -fit --fit -fitt --fit-target -nkvo --kv-offload
    -ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl -devd --device-draft
""".split()  # noqa: SIM905
CPU_IMAGE = re.compile(r"(ggml-org|ggerganov)/llama\.cpp:(server|full|light)(-b\d+)?(@.*)?$")


def backend_of(
    invocation: Invocation, groups: list[Spelling], engine: str, notes: list[str]
) -> str:
    values = {meaning_of(group): " ".join(group[1:]) for group in groups}
    devices = " ".join(values.get(flag, "") for flag in DEVICE_FLAGS).strip()
    hides_the_cards = invocation.environment.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if values.get("gpu_layers") == "0" or devices == "none" or hides_the_cards:
        return "cpu"
    if invocation.backend == "cpu" or CPU_IMAGE.search(invocation.origin):
        return "cpu"
    placements = values.get("override_tensors", "")
    for evidence in (devices, invocation.origin, placements, " ".join(invocation.environment)):
        for backend, sign in SIGNS.items():
            if re.search(sign, evidence, re.IGNORECASE):
                return backend
    if invocation.backend:
        return invocation.backend
    unknown = [group for group in groups if group[0].startswith(UNKNOWN)]
    may_hide_flags = any(not group[0].startswith(MAYBE) for group in unknown)
    if may_hide_flags or values.keys() & GPU_FLAGS or re.search("intel|sycl", invocation.origin):
        return "auto"
    if engine == dialects.MAINLINE:
        notes.append("Nothing names a GPU. If your build used one unasked: `backend: auto`.")
    return "cpu"
