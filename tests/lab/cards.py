"""What the tools and the kernel say of GPUs that are not here. The texts are typed from their documentation."""

from pathlib import Path

RTX_3060 = "NVIDIA GeForce RTX 3060, 8.6, 12288, 1, 0"
RSQRT = "/usr/include/bits/mathcalls.h(206): error: exception specification is incompatible with that of rsqrt"


def program(folder: Path, name: str, script: str) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return str(folder / name)


def nvidia_smi(folder: Path, card: str = RTX_3060, clients: str = ":") -> None:
    program(folder, "nvidia-smi", f'case "$1" in --query-gpu=*) echo "{card}";; *) {clients};; esac')


def nvcc(folder: Path, version: str, error: str = "") -> str:
    release = f"echo 'Cuda compilation tools, release {version[:4]}, V{version}'"
    compiling = f"echo '{error}' >&2; exit 2" if error else ":"
    return program(folder, "nvcc", f'case "$1" in --version) {release};; *) {compiling};; esac')


def pci_device(system: Path, address: str, vendor: str, device: str, kind: str = "0x030000", **files: object) -> None:
    folder = system / "sys/bus/pci/devices" / address
    folder.mkdir(parents=True)
    for name, content in {"vendor": vendor, "device": device, "class": kind, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")
