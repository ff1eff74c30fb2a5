"""Installs the package as a user does, outside the checkout. It compiles everything once more."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import ROOT, ask, call
from docs.manual import commands_in, fenced, scripts

JOB = ROOT / "examples/llama3-70b.yaml"
FIRST_EXAMPLE = (
    "import autotune; print(autotune.search("
    '"llama3-70b", gpu="h100", gpus=256, seq_len=8192, global_batch=256).to_json())'
)
PLANNING = r"autotune (search|estimate|sweep|ranks|export) (?!.*profile\.yaml)"
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|stdc\+\+|gcc_s|dl|pthread|rt)\.so|.*ld-linux")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("packaging")


@pytest.fixture(scope="module")
def url(folder):
    """The working tree, as a commit. pip keeps the wheel that it builds of one."""
    source = folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build*", "__pycache__"))
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        call(*git, *arguments)
    return f"git+{source.as_uri()}@{call(*git, 'rev-parse', 'HEAD').strip()}"


def pip(venv, *arguments):
    if not venv.exists():
        call(sys.executable, "-m", "venv", venv)
    variables = {name: value for name, value in os.environ.items() if name != "PIP_NO_CACHE_DIR"}
    cache = ["--cache-dir", venv.parent / "cache"]
    return [venv / "bin/pip", *cache, *arguments], variables


def install(venv, *arguments):
    command, variables = pip(venv, *arguments)
    call(*command, env=variables)
    return venv


@pytest.fixture(scope="module", params=["git", "wheel"])
def venv(request, folder, url):
    from_git = install(folder / "git", "install", url)
    if request.param == "git":
        return from_git
    (built,) = (folder / "cache").rglob("parallel_autotune-*.whl")
    tools = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    call("auditwheel", "repair", "--wheel-dir", folder / "dist", built, env=tools)
    (wheel,) = (folder / "dist").glob("*manylinux*.whl")
    return install(folder / "wheel", "install", wheel)


def test_the_import_and_the_command_work(venv):
    alone = {"cwd": venv, "env": {}}
    expected = ask("search", JOB)
    assert json.loads(call(venv / "bin/python", "-c", FIRST_EXAMPLE, **alone)) == expected
    assert json.loads(call(venv / "bin/autotune", "search", "--json", JOB, **alone)) == expected
    too_small = [venv / "bin/autotune", "estimate", JOB]
    assert subprocess.run(too_small, capture_output=True, **alone).returncode == 1


def test_the_readmes_examples_run(venv, tmp_path):
    """All but those that need a GPU, a launcher or the user's own files."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "job.yaml").write_text(fenced("yaml")[0].text)
    alone = {"cwd": tmp_path, "env": {"PATH": f"{venv / 'bin'}:/usr/bin:/bin"}}

    def in_readme(snippets):
        return [text for place, text in snippets if place.startswith("README.md")]

    for text in in_readme(fenced("python")):
        call(venv / "bin/python", "-c", f"import autotune\n{text}", **alone)
    commands = [command for text in in_readme(scripts()) for command in commands_in(text)]
    planning = [each for each in commands if re.match(PLANNING, each)]
    assert len(planning) >= 8
    for command in planning:
        call("bash", "-euo", "pipefail", "-c", command, **alone)


def test_the_package_carries_its_types_and_all_but_the_systems_libraries(venv):
    (package,) = venv.glob("lib/python3.??/site-packages/autotune")
    assert (package / "py.typed").exists()
    assert (package / "_core.pyi").exists()
    assert (package / "_widget.js").exists()
    for binary in [package / "bin/autotune", *package.glob("_core.*.so")]:
        loaded = dict(re.findall(r"(\S+) => (\S+)", call("ldd", binary)))
        assert "libc.so.6" in loaded
        for name, path in loaded.items():
            assert SYSTEM_LIBRARIES.match(name) or Path(path).resolve().is_relative_to(package)


def test_a_source_build_names_the_package_that_it_lacks(folder):
    hidden = "cmake.define.CMAKE_DISABLE_FIND_PACKAGE_yaml-cpp=ON"
    command, _ = pip(folder / "git", "wheel", "--no-deps", "--config-settings", hidden, ROOT)
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode != 0
    assert "apt install libyaml-cpp-dev\n" in done.stdout + done.stderr
