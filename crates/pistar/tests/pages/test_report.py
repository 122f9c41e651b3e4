"""The report says what is so."""

import json
import shutil
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import GRPO, MARKUP, MODEL, pistar, plain_pairs, rows, write_rows

FOR_EVER = "--max-steps 1000000"
REWARDS = """
def narrow(completions, **_):
    return [100.24 + 0.01 * (len(text) % 5) for text in completions]

def breaks(completions, trainer_state, **_):
    assert trainer_state.global_step < 2, "the server is gone"
    return [float(len(text)) for text in completions]
"""
SAMPLING = f"--model {MODEL} --data prompts.jsonl --max-completion-length 4 --device cpu"
DEFAULTS = f"defaults: {{model: {MODEL}, max_steps: 3, max_completion_length: 4, device: cpu}}\n"


@pytest.fixture(autouse=True)
def rewards(folder):
    Path("rewards.py").write_text(REWARDS)


def visit(page, name):
    page.goto(Path(name).resolve().as_uri())
    return page.locator("main")


def wait_for(name, text):
    deadline = time.monotonic() + 60
    while not (Path(name).exists() and text in Path(name).read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def of_chart(page, title, expression):
    return page.locator(f'canvas[aria-label="{title}"]').evaluate(
        f"c => (chart => {expression})(Chart.getChart(c))"
    )


@pytest.mark.parametrize("width", [1280, 380])
def test_reports_draw_their_charts_with_no_network(page, context, width):
    pistar(f"{GRPO} --max-steps 6 --save-steps 2 --eval-data prompts.jsonl --output a")
    pistar(f"{GRPO} --max-steps 4 --beta 0.5 --output b")
    scoring = "--reward regex:e --judge length --data prompts.jsonl"
    pistar(f"eval --model a --checkpoints --reference {MODEL} {scoring}")
    shutil.copytree("b", "empty", ignore=shutil.ignore_patterns("*.jsonl"))
    pistar("report a b empty")
    page.set_viewport_size({"width": width, "height": 800})
    for name in ("a/report.html", "report.html"):
        main = visit(page, name)
        for text in ("Reward against KL", "The independent judge", MARKUP.format(0), "hit the length limit"):
            expect(main).to_contain_text(text)
        drawn = page.evaluate("[...document.querySelectorAll('canvas')].map(c => Chart.getChart(c).width)")
        assert len(drawn) > 8 and min(drawn) > 250
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(main).to_contain_text("no steps yet")
    assert all(address.endswith("report.html") for address in context.requests_seen)


def test_a_killed_run_is_not_said_to_be_running(page, start):
    run = start(f"{GRPO} {FOR_EVER} --output run")
    wait_for("run/report.html", "</html>")
    visit(page, "run/report.html")
    expect(page.locator(".state")).to_contain_text("running as of")
    pistar("report run --output alive.html")
    run.kill()
    run.wait()
    page.add_init_script("const now = Date.now; Date.now = () => now() + 120_000;")
    page.reload()
    expect(page.locator(".state")).to_contain_text("probably been killed")
    pistar("report run")
    page.reload()
    expect(page.locator(".state")).to_contain_text("killed, and last active at")
    expect(visit(page, "alive.html")).to_contain_text("running as of")


def test_a_failed_run_gives_its_reason(page):
    pistar(f"grpo {SAMPLING} --reward rewards.py:breaks --beta 0.1 --max-steps 5 --output run", check=False)
    expect(visit(page, "run/report.html")).to_contain_text("the server is gone")
    expect(page.locator(".state")).to_contain_text("failed at")


def test_a_recipe_whose_second_stage_fails_says_so(page):
    Path("rewards.py").write_text("def breaks(**_):\n    raise ValueError('the server is gone')\n")
    rewards = {"grpo": "regex:e", "rloo": "rewards.py:breaks", "ppo": "regex:e"}
    stages = [{"method": name, "data": "prompts.jsonl", "reward": own} for name, own in rewards.items()]
    Path("r.yaml").write_text(f"{DEFAULTS}stages: {json.dumps(stages)}")
    pistar("run r.yaml", check=False)
    expect(visit(page, "runs/r/report.html")).to_contain_text("the server is gone")
    expect(page.locator(".states span")).to_have_text(["grpo", "rloo · failed", "ppo · waiting"])
    expect(page.locator(".state")).to_have_text(["Stage rloo: failed.", "finished"])


def test_during_an_overwrite_the_new_run_is_shown(page, start):
    pistar(f"{GRPO} --max-steps 2 --output run")
    start(f"{GRPO} {FOR_EVER} --output run --overwrite")
    wait_for("run/report.html", '"is_replacing":true')
    expect(visit(page, "run/report.html")).to_contain_text("This run replaces another")
    expect(page.locator(".state").first).to_contain_text("running")


def test_a_step_on_a_curve_shows_its_best_and_worst_samples_whole(page):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    write_rows("prompts.jsonl", [{"prompt": chat}])
    pistar(f"{GRPO} --chat-template plain --reward rewards.py:narrow --beta 0.1 --max-steps 9 --output run")
    visit(page, "run/report.html")
    x, y = of_chart(page, "Reward", "[chart.scales.x.getPixelForValue(4), chart.chartArea.top + 20]")
    page.locator('canvas[aria-label="Reward"]').click(position={"x": x, "y": y})
    expect(page.locator(".chooser b")).to_have_text("Step 4")
    logged = sorted(
        (row for row in rows("run/samples.jsonl") if row["step"] == 4), key=lambda row: row["reward"]
    )
    for card, row in zip(page.locator(".explorer .card").all(), (logged[-1], logged[0]), strict=True):
        sample = card.locator(".sample").first
        assert float(sample.locator("b").inner_text().split()[1]) == pytest.approx(row["reward"], abs=0.06)
        for text in ("Be brief.", "Hello", "KL", f"regex {row['rewards']['regex']:.0f}", "narrow 100."):
            expect(sample).to_contain_text(text)
    expect(page.locator(".explorer")).to_contain_text("cut at the length limit")


def test_a_recipe_leads_with_its_result_and_has_its_rounds_side_by_side(page):
    Path("r.yaml").write_text(f"""{DEFAULTS}stages:
      - rounds: 2
        stages:
          - {{method: pairs, data: prompts.jsonl}}
          - {{method: label, data: stage:pairs, judge: 'regex:[aeo]'}}
          - {{method: reward, data: stage:label}}
          - {{method: rloo, model: stage:rloo, first_round: {{model: {MODEL}}},
             reward: stage:reward, data: prompts.jsonl}}
    """)
    pistar("run r.yaml")
    visit(page, "runs/r/report.html")
    for text in ("rloo-2: Reward", "→", '"longer wins" has', "its reference moves", "hit the length limit"):
        expect(page.locator(".lead")).to_contain_text(text)
    expect(page.locator(".lead .verdict", has_text="rloo-2")).to_be_in_viewport()
    agreement = json.loads(Path("runs/r/label-2/run.json").read_text())["results"]["agreement"]["accuracy"]
    cells = page.locator(".rounds tr", has_text="agreement").locator("td").all_inner_texts()
    assert cells[1] == "\N{EN DASH}" and float(cells[2].split()[0]) == pytest.approx(agreement, abs=1e-3)


def test_a_refresh_keeps_the_readers_place(page):
    pistar(f"{GRPO} --max-steps 6 --output run")
    visit(page, "run/report.html")
    page.locator(".chooser input").fill("1")
    page.get_by_text("All settings").click()
    cell = page.get_by_role("cell", name="max_steps", exact=True)
    cell.evaluate("cell => cell.scrollIntoView({block: 'center'})")
    top = cell.bounding_box()["y"]
    pistar(f"{GRPO} --max-steps 30 --output run --resume")
    page.reload()
    assert cell.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.locator(".chooser b")).to_have_text("Step 2")


def test_numbers_have_the_digits_that_tell_them_apart_and_a_mean_says_so(page):
    sizes = "--max-steps 410 --per-device-train-batch-size 2 --num-generations 2"
    pistar(f"grpo {SAMPLING} --reward rewards.py:narrow --beta 0.1 {sizes} --output run")
    main = visit(page, "run/report.html")
    ticks = of_chart(page, "Reward", "chart.scales.y.ticks.map(tick => tick.label)")
    assert len(set(ticks)) == len(ticks) > 2
    expect(page.locator(".figures")).to_contain_text("100.2")
    expect(main).to_contain_text("Each point is the mean of 2 steps")


def test_a_comparison_of_long_names_labels_its_lines_and_notices_other_data(page):
    names = [f"{'a-very-long-name-' * 8}{'x' * 60}{end}" for end in "12"]
    for name, count in zip(names, (6, 5), strict=True):
        write_rows("prompts.jsonl", [{"prompt": f"Prompt {n}"} for n in range(count)])
        pistar(f"{GRPO} --max-steps 2 --eval-data prompts.jsonl --output {name}")
    pistar(f"report {' '.join(names)}")
    page.set_viewport_size({"width": 380, "height": 800})
    expect(visit(page, "report.html")).to_contain_text("give data the same name, but its contents differ")
    legend = of_chart(page, "Reward", "chart.legend.legendItems.map(item => item.text)")
    assert (
        len(set(legend)) == 4
        and max(map(len, legend)) < 40
        and sum("held out" in text for text in legend) == 2
    )
    assert of_chart(page, "Reward", "chart.chartArea.height") > 60
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_comparison_keeps_the_recipes_order_and_a_runs_own_report(page, monkeypatch):
    write_rows(
        "pairs.jsonl", [{"prompt": row["prompt"], "chosen": " a", "rejected": " b"} for row in plain_pairs(4)]
    )
    recipe = f"{DEFAULTS}stages: [{{method: reward, data: pairs.jsonl}}, {{method: dpo, data: pairs.jsonl}}]"
    Path("r.yaml").write_text(recipe)
    pistar("run r.yaml --output a")
    pistar("run r.yaml --output b")
    Path("r.yaml").write_text(recipe.replace("reward,", "reward, seed: 1,"))
    pistar("run r.yaml --output a --overwrite")
    monkeypatch.chdir("a")
    own = Path("report.html").read_text()
    pistar("report . ../b")
    assert pistar("report . ../b --output report.html", check=False).returncode == 1
    assert Path("report.html").read_text() == own
    visit(page, "comparison.html")
    expect(page.locator(".stage h2")).to_have_text(["reward", "dpo"])
