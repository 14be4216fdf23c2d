"""The command line: each task's flags and help.

What a task does is in `commands`, which is imported only when it runs.
"""

from invoke.collection import Collection
from invoke.program import Program

from llamawright.tasks import (
    advice,
    connecting,
    control,
    doctor,
    files,
    history,
    notify,
    provisioning,
    rebuilding,
    speed,
    status,
)
from llamawright.tasks.program import adapt_invoke

ns = Collection(
    files.init,
    files.import_command,
    files.add_model,
    files.check,
    provisioning.plan,
    provisioning.provision,
    connecting.connect,
    connecting.rotate_key,
    rebuilding.rebuild,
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
    doctor.doctor,
    status.detect,
    advice.advise,
    status.status,
    status.list,
    status.logs,
    notify.notify,
    history.history,
    history.report,
    speed.bench,
    rebuilding.bisect,
)
adapt_invoke()


def main() -> None:
    from importlib.metadata import version

    name = "llamawright"
    Program(name=name, binary=name, namespace=ns, version=version(name)).run()
