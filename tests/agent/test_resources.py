import pytest

from llamawright.agent.builds.recipe import Recipe
from llamawright.agent.hardware.cpu import parse_cpuinfo
from llamawright.agent.hardware.facts import Facts
from llamawright.agent.hardware.resources import Cores, Memory, read_cores, read_memory
from llamawright.agent.hardware.software import Software
from llamawright.agent.spec import EngineSpec

GIB = 1 << 30
SMT = {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
MEMINFO = {"proc/meminfo": "MemTotal: 16777216 kB\nMemAvailable: 12582912 kB\n"}
V2 = {"proc/self/cgroup": "0::/slice/unit\n"}


def system(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("files", "affinity", "expected"),
    [
        ({}, range(8), Cores(8, 4, 1)),
        ({}, [0, 1, 4], Cores(3, 2, 1)),
        ({"sys/devices/system/node/online": "0-1\n"}, range(8), Cores(8, 4, 2)),
        ({"sys/devices/cpu_core/cpus": "0-1,4-5\n"}, range(8), Cores(8, 2, 1)),
        (
            V2 | {"sys/fs/cgroup/slice/cpu.max": "250000 100000", "sys/fs/cgroup/slice/unit/cpu.max": "max 100000"},
            range(8),
            Cores(2, 2, 1),
        ),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            range(8),
            Cores(1, 1, 1),
        ),
    ],
    ids=["smt", "affinity", "numa", "hybrid", "quota of a parent", "version 1 quota"],
)
def test_usable_cores(tmp_path, files, affinity, expected):
    assert read_cores(system(tmp_path, SMT | files), affinity) == expected


def test_memory_is_what_the_cgroup_allows(tmp_path):
    assert read_memory(system(tmp_path, MEMINFO)) == Memory(16 * GIB, 12 * GIB)
    limit = {"sys/fs/cgroup/slice/memory.max": str(4 * GIB), "sys/fs/cgroup/slice/memory.stat": f"anon {GIB}\nfile 9\n"}
    assert read_memory(system(tmp_path, V2 | limit)) == Memory(4 * GIB, 3 * GIB)


def facts(gpus=()):
    return Facts(parse_cpuinfo("flags : lm avx avx2 fma f16c"), Cores(16, 8, 1), Memory(0, 0), gpus, Software(*"abcde"))


@pytest.mark.parametrize(
    ("engine", "spare", "jobs"),
    [("llama.cpp", 64, 16), ("llama.cpp", 4, 3), ("ik_llama.cpp", 4, 2), ("llama.cpp", 0, 1)],
)
def test_compile_jobs_fit_in_memory(engine, spare, jobs):
    assert Recipe(EngineSpec(name=engine), facts(), []).jobs(spare * GIB) == jobs
