"""The widget, in Python alone and in a real JupyterLab in Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import autotune
import pytest
from command import BUILD, ROOT
from playwright.sync_api import expect, sync_playwright

JOB = {"model": "llama3-70b", "gpu": "h100", "gpus": 256, "seq_len": 8192, "global_batch": 256}
PATIENCE_MS = 60_000


def test_the_result_is_the_search_of_the_last_settings():
    widget = autotune.explore(JOB)
    assert widget.result == autotune.search(JOB)
    widget.update(model="deepseek-v3", gpus=16384, global_batch=16384)
    stale = widget._worker
    widget.update(model="llama3-8b", gpus=8, global_batch=64)
    expected = autotune.search(JOB, model="llama3-8b", gpus=8, global_batch=64)
    stale.join()
    assert widget.result == expected


def test_a_stop_ends_a_search():
    stop = autotune._core.Stop()
    stop.request()
    with pytest.raises(autotune.Error) as raised:
        autotune._job.read_job(JOB).search_until(10, 0, stop)
    assert raised.value.kind == "cancelled"


@pytest.mark.parametrize(
    ("example", "key"), [("serve-llama3-70b", "input_tokens"), ("rl-qwen3-8b", "seq_len")]
)
def test_other_kinds_of_job_have_their_own_lengths(example, key):
    job = ROOT / f"examples/{example}.yaml"
    widget = autotune.explore(job, top=2)
    widget.update(**{key: 4096})
    assert widget.result == autotune.search(job, top=2, **{key: 4096})


def test_a_sweep_shows_as_a_table():
    html = autotune.sweep(JOB, over={"gpus": [2, 256]})._repr_html_()
    assert html.count("<tr>") == 3
    assert "<td>nothing fits</td>" in html


@pytest.fixture
def lab(tmp_path):
    """The address of a notebook that explores the job."""
    source = f"import autotune\nautotune.explore({JOB!r})"
    cell = {"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "id": "a"}
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": {"kernelspec": kernel}}
    notebook["cells"] = [cell | {"execution_count": None}]
    (tmp_path / "plans.ipynb").write_text(json.dumps(notebook))
    token, runtime = secrets.token_hex(), tmp_path / "runtime"
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python"), "JUPYTER_TOKEN": token}
    environment |= {"HOME": str(tmp_path), "JUPYTER_RUNTIME_DIR": str(runtime)}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            while not any(path.stat().st_size for path in runtime.glob("jpserver-*.json")):
                assert server.poll() is None
                time.sleep(0.2)
            address = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
            yield f"{address}lab/tree/plans.ipynb?token={token}"
        finally:
            server.terminate()


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium; .ci/run installs it")
def test_a_control_changes_the_plan_in_jupyter(lab):
    def step_of(**keys):
        return f"{autotune.search(JOB, **keys).plans[0].step_s:#.3g} s"

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 1500})
        page.set_default_timeout(PATIENCE_MS)
        faults = []
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", faults.append)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        page.locator(".jp-CodeCell .cm-content").click()
        page.keyboard.press("Control+Enter")
        report = page.frame_locator(".autotune-explorer iframe")
        step = report.locator("#figures strong").first
        expect(step).to_have_text(step_of())

        slider = page.get_by_label("GPUs slider")
        slider.drag_to(slider, source_position={"x": 54, "y": 8}, target_position={"x": 42, "y": 8})
        expect(report.locator("#title")).to_have_text("llama3-70b on 64 x h100-sxm-80gb")
        slider.press("ArrowRight")
        expect(report.locator("#title")).to_have_text("llama3-70b on 128 x h100-sxm-80gb")
        expect(step).to_have_text(step_of(gpus=128))
        page.get_by_label("GPU", exact=True).select_option("h200-sxm-141gb")
        expect(step).to_have_text(step_of(gpus=128, gpu="h200"))
        launch = autotune.search(JOB, gpus=128, gpu="h200").plans[0].export("megatron").text
        assert report.locator("#snippets pre").first.text_content() == launch
        if picture := os.environ.get("AUTOTUNE_SCREENSHOT"):
            box = page.locator(".jp-CodeCell").bounding_box()
            page.screenshot(path=picture, clip=box | {"height": 1190})

        batch = page.get_by_label("batch", exact=True)
        batch.fill("0")
        expect(page.locator(".autotune-explorer p")).to_contain_text("training.global_batch")
        browser.close()
    assert faults == []
