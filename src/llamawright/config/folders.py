"""Where the user's files are. Theirs override those that the package carries."""

import os
from pathlib import Path

SUFFIXES = (".yaml", ".yml")


def hosts_folder() -> Path:
    if chosen := os.environ.get("LLAMAWRIGHT_HOSTS"):
        return Path(chosen)
    if Path("hosts").is_dir():
        return Path("hosts")
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(config_home) / "llamawright/hosts"


def shipped(kind: str) -> Path:
    """The package's own folder of hosts, playbooks or templates."""
    package = Path(__file__).parents[1]
    if (package / "_data").is_dir():
        return package / "_data" / kind
    checkout = package.parents[1]
    return checkout / kind


def search_path(kind: str) -> list[Path]:
    """Where to look for playbooks or templates: beside the hosts folder, then in the package."""
    return [hosts_folder().absolute().parent / kind, shipped(kind)]


def yaml_files(folder: Path) -> dict[str, Path]:
    """The folder's YAML files by name, without hidden ones. `.yaml` wins over `.yml`."""
    files = {}
    for suffix in reversed(SUFFIXES):
        for path in sorted(folder.glob(f"[!.]*{suffix}")):
            files[path.stem] = path
    return files
