"""autotune-cuda: what can be seen without a GPU, and what needs one."""

import os
import re
import shutil
import subprocess

import pytest
from command import BUILD, ROOT, ask, autotune

PROGRAM = BUILD / "autotune-cuda"
JOB = ROOT / "examples/llama3-70b.yaml"

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="built without CUDA")
needs_gpu = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="no NVIDIA GPU")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_100"])
def test_the_kernels_are_compiled_for(architecture):
    assert f"-arch {architecture} ".encode() in PROGRAM.read_bytes()


@pytest.mark.skipif(not shutil.which("ldd"), reason="no ldd")
def test_only_the_second_executable_loads_the_libraries():
    def libraries(program):
        return set(
            re.findall(r"lib(cublasLt|cudnn|nccl)\.", subprocess.getoutput(f"ldd {program}"))
        )

    assert libraries(PROGRAM) == {"cublasLt", "cudnn", "nccl"}
    assert not libraries(BUILD / "autotune")


def test_with_no_gpu_it_says_why_and_what_to_do(tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = autotune("profile", JOB, "--hardware", "--out", tmp_path, env=hidden)
    assert done.returncode == 2
    assert re.search(r"no GPU can be used: .*(driver|CUDA_VISIBLE).*--device cpu", done.stderr)


@needs_gpu
def test_each_operator_agrees_with_its_cpu_twin():
    done = autotune("profile", "--self-check")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("agrees") >= 30


@needs_gpu
def test_a_profile_holds_the_capacity_that_was_measured(tmp_path):
    options = ["profile", JOB, "--hardware", "--seconds", "20", "--out", tmp_path]
    done = autotune(*options)
    device = re.findall(r"--set (cluster\.gpu=\S+)", done.stderr)
    if device:
        done = autotune(*options, "--set", *device)
    assert done.returncode == 0, done.stderr
    assert autotune("fit", tmp_path, "--out", tmp_path / "profile.yaml").returncode == 0
    capacity = re.search(r"capacity_bytes: (\d+)", (tmp_path / "hardware.yaml").read_text())[1]
    result = ask("estimate", JOB, *device, f"cluster.profile={tmp_path / 'profile.yaml'}")
    assert result["capacity_bytes"] == int(capacity)
