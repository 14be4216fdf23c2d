"""The command line: each task's flags and help.

What a task does is in `commands`, which is imported only when it runs.
"""

from invoke.collection import Collection
from invoke.program import Program

from llamawright.tasks import control, files, provisioning, speed, status
from llamawright.tasks.program import adapt_invoke

ns = Collection(
    files.init,
    files.import_command,
    files.add_model,
    files.remove_model,
    files.check,
    provisioning.plan,
    provisioning.provision,
    control.chat,
    control.connect,
    control.unload,
    control.rotate_key,
    provisioning.rebuild,
    speed.tune,
    speed.quantise,
    provisioning.rollback,
    control.start,
    control.stop,
    control.restart,
    control.cancel,
    control.recover,
    provisioning.gc,
    provisioning.destroy,
    status.doctor,
    status.detect,
    status.advise,
    status.status,
    status.list,
    status.logs,
    control.usage,
    control.notify,
    status.history,
    status.report,
    speed.bench,
    provisioning.bisect,
)
adapt_invoke()


def main() -> None:
    name = "llamawright"
    Program(name=name, binary=name, namespace=ns, version=_version_of(name)).run()


def _version_of(name: str) -> str:
    """Many commits have one version, so an install from git tells its commit too."""
    import json
    from importlib.metadata import distribution

    package = distribution(name)
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{package.version} (commit {commit[:9]})" if commit else package.version
