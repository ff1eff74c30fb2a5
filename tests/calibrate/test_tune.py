"""`autotune tune`, with real processes."""

import dataclasses
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import autotune
import pytest
from command import BINARY, ROOT, ask, pinning
from mock_slurm import MockSlurm
from written_logs import SAME_JOB

JOB = {key: value for key, value in SAME_JOB.items() if key != "current"}
SCRIPT = Path(__file__).with_name("scripted_trial.py")
ENVIRONMENT = {
    "AUTOTUNE_PYTHON": sys.executable,
    "PYTHONPATH": str(ROOT / "build/python"),
    "OMP_NUM_THREADS": "1",
}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


class Bench:
    """A folder with a job, and a script whose starts do as `acts` say."""

    def __init__(self, folder):
        self.folder = folder
        self.run = shlex.join([sys.executable, "-S", str(SCRIPT), str(folder)]) + " {flags}"
        self.environment = dict(ENVIRONMENT)
        (folder / "job.yaml").write_text(json.dumps(JOB))

    def acts(self, *acts):
        (self.folder / "acts").write_text(json.dumps(acts))

    def start(self, *options):
        return subprocess.Popen(
            [BINARY, "tune", "job.yaml", "--run", self.run, *options],
            cwd=self.folder,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def tune(self, *options, status=0):
        process = self.start("--json", *options)
        stdout, self.stderr = process.communicate()
        assert process.returncode == status, self.stderr
        return json.loads(stdout) if stdout else None

    def paused(self, *options):
        process = self.start(*options)
        while not (self.folder / "paused").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.02)
        return process

    def starts(self):
        path = self.folder / "starts"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def alive(self):
        return [pid for start in self.starts() for pid in start["pids"] if is_alive(pid)]


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    left = bench.alive()
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left


def outcomes(result):
    return [run["outcome"] for run in result["runs"]]


@pytest.mark.long
def test_a_real_script_is_tuned_under_torchrun_with_two_ranks(bench):
    (bench.folder / "job.yaml").write_text((ROOT / "examples/tiny.yaml").read_text())
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    torchrun += ["--local-addr", "127.0.0.1"]
    bench.run = (
        f"{shlex.join(torchrun)} --nproc-per-node {{gpus}} {ROOT}/examples/train_tiny.py "
        "--device cpu --config {config} --seq-len {seq_len} --micro-batch {micro_batch} "
        "--global-batch {global_batch} --steps {steps}"
    )
    keys = ["gpus=2", "tp=2", "layers=1", "seq_len=32", "global_batch=2", "recompute=none"]
    result = bench.tune("--trials", "1", "--steps", "3", *(f"--set={key}" for key in keys))
    (run,) = result["runs"]
    log = (bench.folder / run["source"]).read_text().splitlines()
    printed = sorted(float(line.split()[-1]) for line in [x for x in log if "step_s" in x][2:])
    assert (run["outcome"], run["layout"]["tp"], len(printed), result["best"]) == ("ran", 2, 3, 0)
    assert run["measured"]["step_s"] == pytest.approx(printed[1], rel=1e-3)


def test_a_crash_under_torchrun_shows_the_scripts_words_and_not_torchruns(bench):
    (bench.folder / "train.py").write_text("raise SystemExit('no data in /corpus')")
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1"
    bench.run = f"{sys.executable} {torchrun} train.py {{flags}}"
    bench.tune("--trials", "1", status=2)
    assert "no data in /corpus" in bench.stderr
    assert "ChildFailedError" not in bench.stderr


def test_a_serving_job_is_refused(bench):
    (bench.folder / "job.yaml").write_text((ROOT / "examples/serve-llama3-70b.yaml").read_text())
    bench.tune("--dry-run", status=2)
    assert "for a serving job" in bench.stderr


def test_the_fastest_trial_wins_and_each_gets_its_own_flags(bench):
    bench.acts(3.3, 2.9, 3.1)
    bench.run += " '; touch $HOME/x' > out"
    result = bench.tune("--trials", "3")
    times = [run["measured"]["step_s"] for run in result["runs"]]
    assert (times[:2], result["best"]) == (pytest.approx([3.3, 2.9]), 1)
    for run, start in zip(result["runs"], bench.starts(), strict=True):
        flags = ask("export --to megatron", JOB, *pinning(run["layout"]))["arguments"]
        assert start["words"] == [*flags, "--log-interval", "1", "; touch $HOME/x", ">", "out"]
    assert len({json.dumps(run["layout"]) for run in result["runs"]}) == len(times)
    assert (bench.folder / "tuned/profile.yaml").read_text() == result["profile"]


def test_a_dry_run_shows_the_first_command_and_leaves_no_trace(bench):
    result = bench.tune("--dry-run", "--trials", "2")
    assert [path.name for path in bench.folder.iterdir()] == ["job.yaml"]
    bench.acts(3.0)
    bench.tune("--trials", "1")
    assert result["next"][0]["command"][4:] == bench.starts()[0]["words"]


def test_a_hanging_trial_is_ended_with_its_worker_and_no_stranger(bench):
    bench.acts("hang")
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            result = bench.tune("--trials", "1", "--timeout", "2", status=2)
            assert stranger.poll() is None
        finally:
            stranger.kill()
    assert (outcomes(result), len(bench.starts()[0]["pids"]), bench.alive()) == (["hung"], 2, [])


def test_failures_are_shown_and_only_a_full_gpu_teaches(bench):
    bench.acts("oom", "garbage", "crash", "host", "ignore the flags")
    result = bench.tune(status=2)
    assert outcomes(result) == ["out_of_memory", *["crashed"] * 4]
    notes = [run["notes"][0] for run in result["runs"]]
    for note, says in zip(
        notes[1:], ["no step time", "NCCL error", "MemoryError", "world_size 1, not 8"], strict=True
    ):
        assert says in note
    assert all(run["measured"]["step_s"] is None for run in result["runs"])
    assert result["learned_from"] <= 1


def test_a_broken_command_stops_after_two_trials_which_retry_forgets(bench):
    bench.acts("crash", "crash", 3.0)
    failed = bench.tune(status=2)
    assert (outcomes(failed), "--retry" in bench.stderr) == (["crashed"] * 2, True)
    again = bench.tune("--retry", "--trials", "1")
    assert (outcomes(again), again["runs"][0]["layout"]) == (["ran"], failed["runs"][0]["layout"])


@pytest.mark.parametrize("trial_ends", ["before", "after"])
def test_a_killed_tuner_resumes_with_nothing_lost_or_repeated(bench, trial_ends):
    bench.acts("oom", "pause")
    tuner = bench.paused("--trials", "2")
    tuner.kill()
    tuner.communicate()
    assert len(bench.alive()) == 1
    if trial_ends == "before":
        (bench.folder / "go").touch()
    resumed = bench.start("--json", "--trials", "2")
    next(line for line in resumed.stderr if "Taking over" in line)
    (bench.folder / "go").touch()
    result = json.loads(resumed.communicate()[0])
    assert (outcomes(result), result["runs"][1]["steady_steps"]) == (["out_of_memory", "ran"], 10)
    assert bench.tune("--trials", "2") == result
    assert len(bench.starts()) == 2


def test_an_interrupt_ends_the_trial_which_is_then_run_again(bench):
    bench.acts("pause", 3.0)
    tuner = bench.paused()
    bench.tune(status=2)
    assert "another tune is running" in bench.stderr
    tuner.terminate()
    tuner.communicate()
    assert (tuner.returncode, bench.alive()) == (130, [])
    assert outcomes(bench.tune("--trials", "1")) == ["ran"]
    first, second = bench.starts()
    assert first["words"] == second["words"]


def test_a_journal_of_another_job_command_or_format_is_refused(bench):
    bench.acts(3.0)
    bench.tune("--trials", "1")
    journal = bench.folder / "tuned/journal.json"
    text = journal.read_text()
    bench.tune("--set", "seq_len=2048", status=2)
    assert "training.seq_len was 4096, and is 2048" in bench.stderr
    for damaged, says in [
        (text.replace("{flags}", "{tp}"), "--run was"),
        (text.replace('"format": 1', '"format": 2', 1), "format 1"),
        (text[:500], "damaged"),
        (text.replace('"ran"', '"won"'), "outcome"),
    ]:
        journal.write_text(damaged)
        bench.tune(status=2)
        assert "journal.json" in bench.stderr
        assert says in bench.stderr
        assert journal.read_text() == damaged
    assert len(bench.starts()) == 1


@pytest.mark.parametrize(
    ("run", "says"),
    [
        ("train", "no placeholder"),
        ("train {steps}", "--run does not pass on"),
        ("sbatch --output=x.log job.sh {flags}", "--output=x.log"),
        ("no-such-program {flags}", "cannot start"),
    ],
)
def test_a_command_that_cannot_work_is_refused(bench, run, says):
    bench.run = run
    bench.tune("--trials", "2", status=2)
    assert says in bench.stderr


@pytest.mark.parametrize(("more", "syncs"), [("", False), (" {sync_each_batch}", True)])
def test_only_a_command_that_passes_it_on_gets_trials_that_sync(more, syncs, tmp_path):
    job = {"model": "llama3-8b", "cluster": {"gpu": "a100-sxm-40gb", "gpus": 8}}
    job["training"] = {"framework": "transformers", "seq_len": 2048, "global_batch": 64}
    job["layout"] = {"tp": 1, "cp": 1, "zero_stage": 3, "recompute": "full"}
    job["layout"] |= {"reshard_after_forward": True, "recompute_layers": 32}
    found = autotune.tune(job, run="true {micro_batch}" + more, out=tmp_path, dry_run=True)
    assert any(trial.layout.sync_each_batch for trial in found.next) == syncs


SAVING = {
    "train --save ckpt {flags}": "--run has --save,",
    "train --save={scratch}/../../ckpt {flags}": "--run has --save,",
    "bash -c 'train --non-persistent-local-ckpt-dir /c {flags}'": "-local-ckpt-dir,",
    "train checkpoint.save=/ckpt {flags}": "checkpoint.save,",
    "train --output_dir out {flags}": "--output_dir,",
    "train --output_dir {scratch} --push_to_hub {flags}": "--push_to_hub,",
    "train --checkpoint.enable {flags}": "--checkpoint.enable,",
    "bash train.sh {flags}": "train.sh:3 has --save,",
    "bash train.sh --tensorboard-dir {scratch} {flags}": "train.sh:3 has --save,",
    "train --config=bridge.yaml {flags}": "bridge.yaml:3 has save,",
    "train titan.toml {flags}": "titan.toml:4 has checkpoint.enable,",
}
HARMLESS = [
    "train --load ckpt --save-interval 10 --no-save-optim {flags}",
    "train --save {scratch}/ckpt {flags}",
    "bash train.sh {flags} --save {scratch}",
    "env CKPT={scratch} bash train.sh {flags}",
    "train --config=bridge.yaml checkpoint.save=null {flags}",
    "train titan.toml --job.dump_folder {scratch} {flags}",
]


@pytest.mark.parametrize("run", [*SAVING, *HARMLESS])
def test_no_trial_may_save_outside_its_own_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.sh").write_text('# --save old\ntrain \\\n  --save "${CKPT:-/real}" "$@"\n')
    Path("bridge.yaml").write_text("checkpoint:\n  save_interval: 10\n  save: /real\n")
    Path("titan.toml").write_text('[job]\ndump_folder = "out"\n[checkpoint]\nenable = true\n')
    if run in SAVING:
        with pytest.raises(autotune.Error, match=SAVING[run]):
            autotune.tune(JOB, run=run)
        assert not Path("tuned").exists()
    else:
        pins = {"tp": 2, "pp": 2, "cp": 1, "micro_batch": 1}
        words = autotune.tune(JOB, run=run, trials=1, dry_run=True, **pins).next[0].command
        assert (f"{tmp_path}/tuned/trial-1/scratch" in " ".join(words)) == ("{scratch}" in run)


@pytest.mark.parametrize("verb", ["tune", "profile"])
def test_the_command_refuses_to_save_before_it_needs_python(verb, tmp_path):
    words = [BINARY, verb, ROOT / "examples/tiny.yaml", "--out", tmp_path / "out"]
    done = subprocess.run(
        [*words, "--run", "train --save ckpt {flags}"],
        env=os.environ | {"AUTOTUNE_PYTHON": "absent"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "--run has --save," in done.stderr) == (2, True)


def test_only_its_owner_can_read_the_command_and_its_output(bench):
    bench.acts(3.0)
    bench.run += " --save {scratch}"
    bench.tune("--trials", "1")
    out = bench.folder / "tuned"
    private = [out / "journal.json", out / "trial-1", *(out / "trial-1").iterdir()]
    assert {path.name for path in private} >= {"output.log", "flags.sh", "scratch"}
    assert {path.stat().st_mode & 0o077 for path in private} == {0}
    (out / "journal.json").chmod(0o644)
    bench.tune("--trials", "1")
    assert (out / "journal.json").stat().st_mode & 0o077 == 0


def test_a_batch_job_may_queue_beyond_the_limit_and_is_cancelled_at_the_end(bench):
    slurm = MockSlurm(bench.folder / "slurm", pending_for=7)  # at four calls to a time limit
    slurm.start()
    bench.acts(3.0)
    bench.run = f"sbatch --wait --nodes={{nodes}} {SCRIPT} {bench.folder} {{flags}}"
    bench.environment["PATH"] = slurm.path
    assert outcomes(bench.tune("--trials", "1", "--timeout", "2")) == ["ran"]
    slurm.join()
    assert (slurm.cancelled, slurm.options["--nodes"]) == (True, "1")


def test_sruns_wait_for_resources_is_no_hang(tmp_path):
    code = (
        "import time; print('srun: job 7 queued and waiting for resources'); time.sleep(2.5);"
        "print('srun: job 7 has been allocated resources' + '\\nstep_s: 3' * 12)"
    )
    run = [sys.executable, "-Sc", code, "{flags}"]
    result = autotune.tune(JOB, run=run, out=tmp_path, trials=1, timeout=1.5)
    assert result.runs[result.best].measured.step_s == pytest.approx(3)


def test_the_package_gives_the_commands_result(bench, monkeypatch):
    bench.acts(3.0)
    bench.tune("--trials", "1")
    printed = bench.tune("--dry-run", "--trials", "3")
    monkeypatch.chdir(bench.folder)
    result = autotune.tune("job.yaml", run=bench.run, trials=3, dry_run=True)
    names = autotune.CalibrateResult.__annotations__ | autotune.TuneResult.__annotations__
    fields = {name: getattr(result, name) for name in names}
    assert json.loads(json.dumps(fields, default=dataclasses.asdict)) == printed
    assert printed["next"]
