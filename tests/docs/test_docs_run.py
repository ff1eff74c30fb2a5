"""Every command and snippet that a user can copy works."""

import re
import shutil
import sys

import pytest
from command import BUILD, ROOT
from manual import PROGRAM, SHELL, all_fenced, commands_in, fenced, help_texts, scripts
from users_folder import call, furnish

# A command that starts so is not run.
NOT_RUN = {
    r"(pip|apt|conda) install ": "needs the network; tests/packaging installs the package",
    r"cmake |scripts/test\.sh": "builds the project; .ci/run and tests/api do",
    r"(torchrun|accelerate launch) (?!.*autotune )": "trains on GPUs; tests/oracle reads the plans",
    r"trl sft |bash train\.sh ": "trains on GPUs; tests/oracle/test_trainer_runs.py does on a CPU",
    r"sbatch ": "needs Slurm; tests/cli/test_slurm.py runs the script",
}

# A command is changed so before it runs.
REWRITES = [
    # One rank stands for a launcher's many, which need GPUs.
    (rf"^(torchrun|srun|mpirun) .*? (?={PROGRAM} )", ""),
    # Trials need GPUs or Slurm.
    (rf"^({PROGRAM} tune)(?!.*(train_tiny|--dry-run))", r"\1 --dry-run"),
    # Each rank takes seconds to import PyTorch. tests/probe and tests/calibrate start several.
    (r"(tiny\.yaml(?=.*--device cpu).*)", r"\1 --set gpus=1 --set tp=1 --set seq_len=64"),
    (r"--trials \d+", "--trials 1"),
]

# Without --device cpu, `profile` reads its options and its job, and gets as far as the GPU.
NEEDS_A_GPU = rf"{PROGRAM} profile (?!.*--device cpu)"
FINDS_NO_GPU = "finds no CUDA device|no GPU can be used|needs \\S*autotune-cuda|ran no layers"


def each(snippets):
    assert snippets
    return pytest.mark.parametrize(
        "text", [pytest.param(text, id=where) for where, text in snippets]
    )


@pytest.fixture(scope="session")
def furnished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("furnished")
    furnish(folder)
    return folder


@pytest.fixture
def folder(furnished, tmp_path):
    return shutil.copytree(furnished, tmp_path / "user")


def succeed(folder, *command):
    done = call(folder, *command)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def why_not_run(command):
    return next((why for start, why in NOT_RUN.items() if re.match(start, command)), None)


@each(scripts())
def test_a_command_runs(folder, text):
    commands = list(commands_in(text))
    if all(map(why_not_run, commands)):
        pytest.skip(why_not_run(commands[0]))
    for command in (command for command in commands if not why_not_run(command)):
        assert re.search(rf"{PROGRAM} |^source ", command), "mark output as text, or add a rule"
        for pattern, replacement in REWRITES:
            command = re.sub(pattern, replacement, command, count=1, flags=re.DOTALL)
        if re.match(NEEDS_A_GPU, command, re.DOTALL):
            done = call(folder, "bash", "-c", command)
            assert done.returncode == 2, command
            assert re.search(FINDS_NO_GPU, done.stderr), f"{command}\n{done.stderr}"
        else:
            succeed(folder, "bash", "-euo", "pipefail", "-c", command)


@each(fenced("python"))
def test_a_python_snippet_runs(folder, text):
    if "megatron.bridge" in text:
        compile(text, "snippet", "exec")
        pytest.skip("Megatron-Bridge needs CUDA")
    succeed(folder, sys.executable, "-c", f"import autotune\n{text}")


JOB_IN_HELP = "".join(re.findall(r"(?m)^ *((?:model|cluster|training): .*\n)", help_texts()[""]))


@each([*fenced("yaml"), ("--help", JOB_IN_HELP)])
def test_a_job_has_a_plan(folder, text):
    (folder / "job.yaml").write_text(text)
    succeed(folder, "autotune", "search", "job.yaml")


@each(fenced("csv"))
def test_a_table_of_runs_is_learned_from(folder, text):
    (folder / "runs.csv").write_text(text)
    succeed(folder, "autotune", "calibrate", "runs.csv", "--out", "learned.yaml")


def test_the_cpp_snippets_build_and_run(folder):
    include = re.compile(r"^#include .*\n", re.MULTILINE)
    snippets = [text for _, text in fenced("cpp")]
    includes = "".join(include.findall("".join(snippets)))
    blocks = "".join(f"{{\n{include.sub('', text)}}}\n" for text in snippets)
    (folder / "snippets.cpp").write_text(f"{includes}int main() {{\n{blocks}}}\n")
    cache = (BUILD / "CMakeCache.txt").read_text()
    compiler = re.search(r"^CMAKE_CXX_COMPILER:\w+=(.*)", cache, re.MULTILINE)[1]
    library = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lautotune"]
    succeed(folder, compiler, "-std=c++20", "snippets.cpp", *library)
    succeed(folder, "./a.out")


@each(fenced("cmake"))
def test_a_cmake_snippet_is_part_of_the_example_that_tests_api_builds(text):
    example = (ROOT / "examples/launcher/CMakeLists.txt").read_text()
    assert [line for line in text.splitlines() if line.split("#")[0].strip() not in example] == []


def test_no_block_is_in_a_language_that_nothing_here_runs():
    known = {*SHELL, "python", "yaml", "csv", "cpp", "cmake", "text"}
    assert [block.place for language, block in all_fenced() if language not in known] == []


def test_the_readmes_table_is_what_its_command_prints(folder):
    command = re.search(r"`(autotune search .*?)`", (ROOT / "README.md").read_text())[1]
    assert fenced("text")[0].text in succeed(folder, "bash", "-c", command)
