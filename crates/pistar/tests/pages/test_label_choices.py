"""Every choice on the label page is made once, and can be changed."""

import json
import random
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import MODEL, change, pistar, plain_pairs, press, rows, settle, sides, write_rows


def chosen():
    return [row["chosen"] for row in rows()]


def press_all(page, keys):
    """Gives the responses that were shown at the first key."""
    shown = [press(page, key) for key in keys]
    return shown[0]


def lose_next_answer(page):
    """The request reaches the server, and its answer doesn't reach the page."""
    page.evaluate(
        """() => {
            const real = fetch;
            fetch = async (...given) => { fetch = real; await real(...given); throw new TypeError("lost"); };
        }"""
    )


def test_labels_say_who_chose_keep_their_columns_and_train_a_reward_model(page, server):
    page.goto(server.start(plain_pairs(3)))
    wanted = [press(page, "ArrowLeft")[0], press(page, "2")[1]]
    press(page, "t")
    expect(page.locator("#finished")).to_contain_text("Every pair is labelled")
    assert chosen()[:2] == wanted
    assert [(row["id"], row["tie"], row["labeller"]) for row in rows()] == [
        (0, False, "ada"),
        (1, False, "ada"),
        (2, True, "ada"),
    ]
    assert all(row["labelled_at"].endswith("Z") for row in rows())
    pistar(f"reward --model {MODEL} --data labels.jsonl --learning-rate 1e-2 --max-steps 40 --output reward")
    assert rows("reward/metrics.jsonl")[-1]["accuracy"] == 1


def test_a_double_click_or_a_bouncing_key_labels_one_pair(page, server):
    page.goto(server.start(plain_pairs(5)))
    settle(page)
    page.get_by_role("button", name="A is better").dblclick(delay=60)
    press(page, "1")
    page.keyboard.press("1")
    settle(page)
    assert len(rows()) == 2


def test_a_choice_whose_answer_is_lost_is_saved_once(page, server):
    page.goto(server.start(plain_pairs(3)))
    settle(page)
    lose_next_answer(page)
    first = press(page, "1")
    expect(page.locator("#problem")).to_contain_text("not known whether")
    page.keyboard.press("2")
    settle(page)
    expect(page.locator("#problem")).to_be_hidden()
    assert chosen() == [first[0]]


def test_a_duplicated_tab_gets_another_pair_and_a_reloaded_one_keeps_its_own(page, server):
    page.goto(server.start(plain_pairs(5)))
    press(page, "1")
    own = sides(page)
    # As a duplicate does, a window that a page opens starts with a copy of its storage.
    with page.expect_popup() as opened:
        page.evaluate("void window.open(location.href)")
    assert sides(opened.value) != own
    expect(opened.value.locator("#undo")).to_be_disabled()
    page.reload()
    assert sides(page) == own
    expect(page.locator("#undo")).to_be_enabled()


@pytest.mark.parametrize("fault", ["down", "hung"])
def test_a_silent_server_is_reported_in_view_and_the_choice_counts_when_it_is_back(page, server, fault):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(server.start([{"prompt": "Go on", "responses": ["a " * 3000, "b " * 3000]}]))
    shown = sides(page)
    page.locator("main").evaluate("main => main.scrollTo(0, 3000)")
    server.kill() if fault == "down" else server.process.send_signal(signal.SIGSTOP)
    page.keyboard.press("2")
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1, timeout=10_000)
    server.start() if fault == "down" else server.process.send_signal(signal.SIGCONT)
    settle(page)
    assert [text.strip() for text in chosen()] == [shown[1]]


def test_an_earlier_choice_is_changed_alone_and_that_can_be_undone(page, server):
    page.goto(server.start(plain_pairs(5)))
    shown = [press(page, "1") for _ in range(3)]
    waiting = sides(page)
    later = Path("labels.jsonl").read_text().splitlines()[1:]
    assert change(page, "Question 0", "2") == shown[0]
    assert sides(page) == waiting
    assert chosen()[0] == shown[0][1] and Path("labels.jsonl").read_text().splitlines()[1:] == later
    press(page, "u")
    assert sides(page) == shown[0]
    assert chosen() == [own[0] for own in shown]


def test_after_a_restart_undo_takes_back_only_ones_own_last_choice(page, server, browser):
    page.goto(server.start(plain_pairs(6)))
    kept = press(page, "1")
    undone = press(page, "1")
    other = browser.new_page()
    other.goto(server.url)
    settle(other)
    other.locator("#labeller").fill("bo")
    other.keyboard.press("Enter")
    theirs = press(other, "2")
    settle(other)
    other.close()
    server.kill()
    server.start()
    page.reload()
    press(page, "u")
    assert sides(page) == undone
    assert [(row["labeller"], row["chosen"]) for row in rows()] == [("ada", kept[0]), ("bo", theirs[1])]


def test_a_correction_made_by_hand_stays(page, server):
    page.goto(server.start(plain_pairs(5)))
    first = press(page, "1")
    press(page, "1")
    settle(page)
    corrected, second = rows()
    corrected |= {"chosen": corrected["rejected"], "rejected": corrected["chosen"], "note": "mended"}
    write_rows("labels.jsonl", [corrected, second])
    change(page, "Question 1", "t")
    press(page, "h")
    expect(page.locator(".entry", has_text="Question 0")).to_contain_text("B is better")
    assert Path("labels.jsonl").read_text().splitlines()[0] == json.dumps(corrected)
    assert chosen()[0] == first[1] and rows()[1]["tie"]


def test_an_output_that_holds_an_unfinished_line_of_something_else_is_kept():
    write_rows("pairs.jsonl", plain_pairs(1))
    Path("notes.jsonl").write_text('{"prompt":"my only cop')
    assert pistar("label pairs.jsonl --output notes.jsonl --port 0", check=False).returncode == 1
    assert Path("notes.jsonl").read_text() == '{"prompt":"my only cop'


def test_four_responses_are_ranked(page, server):
    page.goto(server.start([{"prompt": prompt, "responses": list("abcd")} for prompt in ("One", "Two")]))
    first = press_all(page, "34u21")
    second = press_all(page, "2t")
    settle(page)
    ranks = [dict(zip(row["responses"], row["ranks"], strict=True)) for row in rows()]
    assert [ranks[0][text] for text in first] == [3, 2, 1, 4]
    assert [ranks[1][text] for text in second] == [2, 1, 2, 2]
    pistar(f"reward --model {MODEL} --data labels.jsonl --max-steps 1 --output reward")


def test_the_end_tells_of_skipped_pairs_and_brings_them_back(page, server):
    page.goto(server.start(plain_pairs(3)))
    skipped = press_all(page, "s1s")
    expect(page.locator("#finished")).to_contain_text("1 pair of 3 has a label, and 2 were skipped")
    settle(page)
    page.locator("#unskip").click()
    assert sides(page) == skipped


def test_a_click_is_not_answered_with_more_at_many_pairs_and_only_appends(page, server):
    """`scripts/benchmark/label_clicks.py` has the times."""
    page.goto(server.start(plain_pairs(20_000)))
    press(page, "1")
    settle(page)
    before = Path("labels.jsonl").stat()
    with page.expect_response("**/action") as answer:
        press(page, "1")
    assert len(answer.value.body()) < 1000
    assert Path("labels.jsonl").stat().st_ino == before.st_ino and len(rows()) == 2


def test_a_recipe_waits_for_labels_in_each_round_and_finishes(page, start):
    Path("loop.yaml").write_text(f"""
        defaults: {{model: {MODEL}, max_steps: 2, max_completion_length: 4, device: cpu}}
        stages:
          - rounds: 2
            stages:
              - {{method: pairs, data: prompts.jsonl, num_pairs: 3}}
              - {{method: label, data: stage:pairs}}
              - {{method: reward, data: stage:label}}
    """)
    recipe = start("run loop.yaml")
    page.goto(recipe.stdout.readline().strip())
    for key in "121":
        assert not Path("runs/loop/reward-1").exists()
        press(page, key)
    expect(page.locator("#finished")).to_contain_text("all the labels that were wanted")
    if (address := recipe.stdout.readline().strip()) != page.url:
        page.goto(address)
    for key in "1s2":
        press(page, key)
    settle(page)
    page.locator("#finish").click()
    assert recipe.wait(60) == 0
    assert json.loads(Path("runs/loop/reward-2/run.json").read_text())["results"]["pairs"] == 5


@pytest.mark.parametrize("seed", [0, 1])
def test_random_use_ends_with_exactly_the_choices_last_made(context, server, seed):
    # Only the waits are shortened.
    context.add_init_script(
        "const later = setTimeout; setTimeout = (run, ms, ...rest) => later(run, ms / 20, ...rest);"
    )
    server.start(plain_pairs(25))
    tabs = [context.new_page() for _ in range(2)]
    for tab in tabs:
        tab.goto(server.url)
    draw = random.Random(seed)
    # By prompt: the chosen text, "tie" or "skipped". Each tab can undo (prompt, made, before).
    wanted = {}
    undoable = {tab: [] for tab in tabs}

    def choose(tab):
        shown = sides(tab)
        if not shown or tab.locator("#pair").is_hidden():
            return
        prompt = tab.locator("#prompt").inner_text().strip()
        name, made = draw.choice(
            [("A is better", shown[0]), ("B is better", shown[1]), ("Tie", "tie"), ("Skip", "skipped")]
        )
        # Undo brings back the choice that the tab showed, which the other tab may have changed since.
        earlier = tab.locator("#earlier b").inner_text() if tab.locator("#earlier").is_visible() else None
        meanings = {"A is better": shown[0], "B is better": shown[1], "a tie": "tie", "skipped": "skipped"}
        undoable[tab].append((prompt, made, meanings.get(earlier)))
        wanted[prompt] = made
        return lambda: tab.locator("footer").get_by_role("button", name=name).click()

    def revise(tab):
        if wanted:
            press(tab, "h")
            tab.locator(".entry").filter(has=tab.get_by_text(draw.choice(sorted(wanted)), exact=True)).click()
            return choose(tab)

    def undo(tab):
        if undoable[tab]:
            prompt, made, before = undoable[tab].pop()
            if wanted.get(prompt) == made:
                wanted.pop(prompt) if before is None else wanted.update({prompt: before})
            return lambda: tab.keyboard.press("u")

    for _ in range(60):
        tab = draw.choice(tabs)
        settle(tab)
        act = draw.choices([choose, revise, undo], [5, 2, 3])[0](tab) or tab.reload
        fault = (
            draw.choices([None, "lost", "down", "killed", "reload"], [5, 2, 1, 1, 2])[0]
            if act != tab.reload
            else None
        )
        if fault == "lost":
            lose_next_answer(tab)
        if fault == "down":
            server.kill()
        act()
        if fault == "killed":
            server.kill()
        if fault in ("down", "killed"):
            server.start()
        settle(tab)
        if fault == "reload":
            tab.reload()
    saved = sorted((row["prompt"], "tie" if row["tie"] else row["chosen"]) for row in rows())
    assert saved == sorted(item for item in wanted.items() if item[1] != "skipped") and len(saved) > 5
    skipped = {row["pair_id"] for row in rows(".labels.jsonl.skipped")} - {row["pair_id"] for row in rows()}
    assert len(skipped) == list(wanted.values()).count("skipped")
