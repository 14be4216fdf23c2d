"""The command line: each task's flags and help. What it does is in `commands`, which is imported only then."""

from invoke.collection import Collection
from invoke.program import Program

from llamawright.tasks import advice, doctor, files, history, provisioning, rebuilding, speed, status
from llamawright.tasks.frame import usage_errors_exit_2

ns = Collection(
    files.init,
    files.import_command,
    files.check,
    provisioning.plan,
    provisioning.provision,
    rebuilding.rebuild,
    speed.tune,
    provisioning.rollback,
    provisioning.gc,
    provisioning.destroy,
    doctor.doctor,
    status.detect,
    advice.advise,
    status.status,
    status.logs,
    history.history,
    history.report,
    speed.bench,
    rebuilding.bisect,
)
usage_errors_exit_2()


def main() -> None:
    from importlib.metadata import version

    Program(name="llamawright", binary="llamawright", namespace=ns, version=version("llamawright")).run()
