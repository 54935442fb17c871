"""The memory guard, under made-up cgroups and a real `ulimit -v`."""

import psutil
import pytest

from offbeat.components import free_memory as memory

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="these limits are Linux's")

V2, V1 = "0::/slurm/job/step", "5:cpu,cpuacct:/other\n4:memory:/slurm/job/step\n0::/"


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        pytest.param(
            V2,
            {
                "slurm/job/step/memory.max": "max",
                "slurm/job/memory.max": "9000",
                "slurm/job/memory.stat": "anon 2000\nfile 6000",
                "slurm/memory.max": "50000",
                "slurm/memory.stat": "anon 4000",
                "slurm/other/memory.max": "1",
            },
            7000,
            id="v2, an ancestor's limit",
        ),
        pytest.param(
            V1,
            {
                "memory/slurm/job/step/memory.limit_in_bytes": "9000",
                "memory/slurm/job/step/memory.stat": "rss 1\ntotal_cache 5000\ntotal_rss 3000",
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/other/memory.limit_in_bytes": "1",
            },
            6000,
            id="v1",
        ),
        pytest.param(
            V1,
            {"memory/memory.limit_in_bytes": "9000", "memory/memory.stat": "total_rss 1000"},
            8000,
            id="a container, which sees its cgroup as the root",
        ),
    ],
)
def test_the_tightest_cgroup_counts_without_its_file_cache(
    tmp_path, monkeypatch, membership, files, free
):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "PROCESS_CGROUPS", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.free_memory() == free


def test_a_limit_on_the_address_space_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**8, before[1]))
    try:
        free = memory.free_memory()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert free == pytest.approx(10**8, rel=0.1)
