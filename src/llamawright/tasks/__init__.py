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
    files.check,
    provisioning.plan,
    provisioning.provision,
    control.connect,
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
    from importlib.metadata import version

    name = "llamawright"
    Program(name=name, binary=name, namespace=ns, version=version(name)).run()
