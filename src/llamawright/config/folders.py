"""Where the user's files are. Theirs override those that the package carries."""

import os
from pathlib import Path

SUFFIXES = (".yaml", ".yml")


def hosts_folder() -> Path:
    if chosen := os.environ.get("LLAMAWRIGHT_HOSTS"):
        return Path(chosen)
    if Path("hosts").is_dir():
        return Path("hosts")
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "llamawright/hosts"


def shipped(kind: str) -> Path:
    package = Path(__file__).parents[1]
    return (package / "_data" if (package / "_data").is_dir() else package.parents[1]) / kind


def search_path(kind: str) -> list[Path]:
    """For playbooks and templates: beside the hosts folder, then the package's own."""
    return [hosts_folder().absolute().parent / kind, shipped(kind)]


def yaml_files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for suffix in reversed(SUFFIXES) for path in sorted(folder.glob(f"[!.]*{suffix}"))}
