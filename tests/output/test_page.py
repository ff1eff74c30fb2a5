"""The HTML report, in headless Chromium."""

import json
import re
import shutil
from contextlib import contextmanager

import pytest
from command import ROOT, ask, autotune, pinning, run
from playwright.sync_api import sync_playwright

LLAMA = ROOT / "examples/llama3-70b.yaml"
MIXTRAL = ROOT / "examples/mixtral-8x22b.yaml"
HOSTILE = "</script><img src=x onerror=alert(1)><!-- $(id) {{data}}"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("Chromium is not installed; .ci/run installs it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def report(browser, tmp_path):
    """Opens a verb's page. Whatever the test does on it must be silent and offline."""

    @contextmanager
    def opened(verb, job, *overrides, **options):
        file = tmp_path / "plan.html"
        done = run(f"{verb} --report {file}", job, *overrides)
        assert done.returncode in (0, 1), done.stderr
        assert file.stat().st_size < 2_000_000
        page = browser.new_page(**options)
        faults, requests = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, faults.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        yield page
        page.close()
        assert faults == []
        assert requests == [file.as_uri()]

    return opened


@pytest.mark.parametrize("job", [LLAMA, MIXTRAL], ids=lambda path: path.stem)
def test_a_click_shows_that_plan_and_its_flags(report, job):
    found = ask("search", job)
    plans = found["plans"]
    with report("search", job) as page:
        assert page.locator("circle.mark").count() == len(plans) + bool(found["faster"])
        assert "the runner-up" in page.inner_text("#verdict")
        for row in (3, 1):
            page.click(f"tr[data-row='{row}']")
            plan = plans[row]
            assert page.inner_text("#plan-title").startswith(f"Plan {row + 1}:")
            assert page.inner_text("#figures strong") == f"{plan['step_s']:#.3g} s"
            assert page.locator("#memory rect").count() == 8 * plan["layout"]["pp"]
            script = run("export --to megatron", job, *pinning(plan["layout"])).stdout
            assert page.text_content("#snippets pre") == script
        page.click(f"circle[data-row='{len(plans) - 1}']")
        assert page.inner_text("#plan-title").startswith(f"Plan {len(plans)}:")


def test_copy_puts_the_flags_on_the_clipboard(report):
    with report("search", LLAMA, permissions=["clipboard-read", "clipboard-write"]) as page:
        page.click("button.copy")
        page.wait_for_selector("text=Copied")
        assert "--tensor-model-parallel-size" in page.evaluate("navigator.clipboard.readText()")


def test_the_colours_of_ranks_are_the_groups_of_the_ranks_verb(report):
    pins = ["tp=2", "cp=2", "pp=4", "ep=4", "etp=2"]
    groups = ask("ranks", MIXTRAL, *pins)["groups"]
    with report("estimate", MIXTRAL, *pins) as page:
        firsts = page.evaluate(
            """Object.fromEntries(data.views[0].groups.map(({name, sides}) =>
                [name, Array.from({length: data.views[0].gpus}, (_, r) => groupOf(r, sides))]))"""
        )
        before = page.locator("#ranks canvas").screenshot()
        page.click("#ranks >> text=ep 4")
        assert page.locator("#ranks canvas").screenshot() != before
    assert set(firsts) == {"tp", "cp", "pp", "dp", "ep", "etp", "edp"}
    for name, first in firsts.items():
        assert all(first[rank] == group[0] for group in groups[name] for rank in group)


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


@pytest.mark.parametrize(("scheme", "sign"), [("light", 1), ("dark", -1)])
def test_the_page_follows_the_colour_scheme(report, scheme, sign):
    with report("search", LLAMA, color_scheme=scheme) as page:
        style = "getComputedStyle(document.body)"
        paper, ink = page.evaluate(f"[{style}.backgroundColor, {style}.color]")
        assert sign * (brightness(paper) - brightness(ink)) > 150


@pytest.mark.parametrize("verb", ["search", "estimate --against tp=2", "sweep --over gpus=256,512"])
def test_a_hostile_name_stays_text(report, verb):
    with report(verb, LLAMA, f"model.name={json.dumps(HOSTILE)}") as page:
        assert HOSTILE in page.inner_text("#job")
        assert page.locator("img").count() == 0


def test_a_sweep_plots_its_points_and_starts_at_the_answer(report):
    sweep = "sweep --over gpus=8,256,1024,4096 --days 300"
    sets = ["tokens=15T", "global_batch=1024", "offload=none"]
    with report(sweep, LLAMA, *sets) as page:
        assert page.locator("#plots svg").count() == 3
        assert page.inner_text("#plan-title").startswith("1024:")
        assert "nothing fits" in page.inner_text("tbody tr")
        page.click("#plots circle[data-row='3']")
        assert page.inner_text("#job dd >> nth=1").startswith("4,096 x")


def test_a_serving_page_has_each_layouts_curve_and_command(report):
    job = ROOT / "examples/serve-llama3-70b.yaml"
    plans = ask("search", job)["plans"]
    with report("search", job) as page:
        assert page.locator("#plots svg").count() > 0
        page.click("tr[data-row='1']")
        command = run("export --to vllm", job, *pinning(plans[1]["layout"])).stdout
        assert page.text_content("#snippets pre") == command


def test_a_job_that_does_not_fit_has_a_page(report):
    with report("search", LLAMA, "gpus=8", "offload=none") as page:
        assert "Nothing fits" in page.inner_text("#summary")
        assert "does not fit" in page.inner_text("#plan-title")


@pytest.mark.parametrize(
    ("verb", "sets"),
    [
        ("search --top 10000", ["global_batch=8192", "tp_overlap=[true,false]", "vpp=[1,2,4,5]"]),
        ("estimate", ["layers=1024", "pp=512", "vpp=2", "gpus=524288", "global_batch=524288"]),
        ("estimate", ["layers=1024", "pp=1024", "gpus=1024", "global_batch=128"]),
        ("estimate", [f"model.name={'<' * 200}", "pp=8", "gpus=8", "global_batch=20000"]),
    ],
)
def test_the_largest_results_stay_under_two_megabytes(report, verb, sets):
    with report(verb, LLAMA, *sets) as page:
        assert page.locator("#memory rect").count() > 0


def test_a_report_replaces_a_report_and_keeps_any_other_file(tmp_path):
    file = tmp_path / "plan.html"
    file.write_text("my notes")
    for tp in (4, 8):
        autotune("estimate", LLAMA, "--set", f"tp={tp}", "--report", file)
    assert "tp 8" in file.read_text()
    assert [path.read_text() for path in tmp_path.iterdir() if path != file] == ["my notes"]


@pytest.mark.parametrize(("placement", "sides"), [("colocated", 1), ("split", 2)])
def test_an_rl_plan_has_its_phases_on_a_timeline(report, placement, sides):
    job = ROOT / "examples/rl-qwen3-8b.yaml"
    phases = ask("search", job, f"placement={placement}")["plans"][0]["phases"]
    with report("search", job, f"placement={placement}") as page:
        assert page.locator("#phases svg").count() == sides
        titles = page.locator("#phases rect title").all_text_contents()[::2]
        assert [title.split(":")[0] for title in titles] == [phase["name"] for phase in phases]
        assert "generation bounds the step" in page.inner_text("#phases")
