"""What happens at import: finding the extension, and choosing threads and an instruction set."""

import os
import shutil

import pytest
from support import ROOT, run_python

import pylenet
from pylenet import runtime


def test_a_stale_extension_is_refused(tmp_path):
    for folder in "pylenet", "csrc":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    assert run_python("import pylenet", cwd=tmp_path).returncode == 0
    with (tmp_path / "csrc/cpu/conv.h").open("a") as source:
        source.write("// changed\n")
    error = run_python("import pylenet", cwd=tmp_path).stderr
    assert "stale" in error
    assert "pip install ." in error


def test_the_environment_chooses_threads_and_instruction_set():
    code = "import pylenet; print(pylenet.get_num_threads(), pylenet.info()['isa'])"
    env = os.environ | {"OMP_NUM_THREADS": "1", "PYLENET_ISA": "portable"}
    assert run_python(code, env=env).stdout == "1 portable\n"


def test_the_best_instruction_set_is_the_default():
    info = pylenet.info()
    assert info["isa"] == os.environ.get("PYLENET_ISA", info["available_isas"][0])


@pytest.mark.parametrize(
    ("cores", "quotas", "asked", "expected"),
    [(8, [], "", 8), (8, [6, 3], "", 3), (8, [], "4,2", 4), (2, [], "16", 2), (2, [], "x", 2)],
)
def test_threads_follow_the_tightest_limit(monkeypatch, cores, quotas, asked, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores), raising=False)
    monkeypatch.setattr(runtime, "_quotas", lambda: quotas)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert runtime._default_threads() == expected


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ("0::/", {"cpu.max": "50000 100000\n"}, [1]),
        (
            "4:cpu,cpuacct:/hidden\n3:memory:/",
            {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            [2],
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
)
def test_control_group_quotas(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(runtime._quotas(tmp_path)) == expected
