"""The command line: each task's flags and help. What it does is in `commands`, which is imported only then."""

from invoke.collection import Collection
from invoke.program import Program

from llamawright.tasks import advice, changing, files, reading, speed
from llamawright.tasks.frame import usage_errors_exit_2

ns = Collection(
    files.init,
    files.import_command,
    files.check,
    changing.plan,
    changing.provision,
    changing.rebuild,
    speed.tune,
    changing.rollback,
    changing.gc,
    changing.destroy,
    reading.doctor,
    reading.detect,
    advice.advise,
    reading.status,
    reading.logs,
    reading.history,
    reading.report,
    speed.bench,
    changing.bisect,
)
usage_errors_exit_2()


def main() -> None:
    from importlib.metadata import version

    Program(name="llamawright", binary="llamawright", namespace=ns, version=version("llamawright")).run()
