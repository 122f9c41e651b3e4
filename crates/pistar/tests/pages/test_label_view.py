"""The label page shows all that a label saves."""

import pytest
from playwright.sync_api import expect
from support import MARKUP, press, settle


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def pair(prompt, chosen, rejected):
    def turns(value, role):
        return [turn(role, value)] if isinstance(value, str) else value

    return {
        "prompt": turns(prompt, "user"),
        "chosen": turns(chosen, "assistant"),
        "rejected": turns(rejected, "assistant"),
    }


def test_turns_calls_and_reasoning_are_shown(page, server):
    call = {"type": "function", "function": {"name": "book", "arguments": {"guests": 4}}}
    chosen = [
        turn("assistant", "For how many?"),
        turn("user", "Four."),
        turn("assistant", "", tool_calls=[call]),
    ]
    rejected = [turn("assistant", "Done.", reasoning_content="I shall make it up", refusal="none")]
    page.goto(server.start([pair("Book a table.", chosen, rejected)]))
    for text in ("For how many?", "Four.", "calls book", '"guests": 4', "I shall make it up", "refusal"):
        expect(page.locator("#responses")).to_contain_text(text)


def test_markdown_is_rendered_html_is_text_and_a_key_shows_the_source(page, server, context):
    text = "## Title\n\n```python\nif a:\n    b()\n```\n\n| x | y |\n|---|---|\n| 1 | 2 |"
    page.goto(server.start([pair("Write.", text, MARKUP.format("![a](http://127.0.0.1:1/a.png)"))]))
    expect(page.locator(".markdown h2")).to_have_text("Title")
    for fixed in (page.locator("pre", has_text="if a:"), page.locator(".markdown td").first):
        assert "monospace" in fixed.evaluate("cell => getComputedStyle(cell).fontFamily")
    expect(page.locator("#responses")).to_contain_text("<img src=x onerror=alert(1)></script><b>![a](http")
    press(page, "m")
    assert text in page.locator(".response .source").all_text_contents()
    assert all(address.startswith(server.url) for address in context.requests_seen)


def test_responses_that_would_look_alike_are_shown_as_written(page, server):
    page.goto(server.start([pair("Stress it.", "*a*", "_a_")]))
    settle(page)
    assert sorted(page.locator(".response .source").all_text_contents()) == ["*a*", "_a_"]


def test_each_paragraph_has_its_direction_and_code_is_left_to_right(page, server):
    text = "Python هي لغة برمجة سهلة\n\nIt is easy.\n\n```\n# اطبع التحية هنا\n```"
    page.goto(server.start([pair("Explain.", text, "No.")]))
    for key in ("x", "m"):
        press(page, key)
        lines = [page.get_by_text(line) for line in ("سهلة", "It is easy", "اطبع")]
        assert [line.evaluate("line => getComputedStyle(line).direction") for line in lines] == [
            "rtl",
            "ltr",
            "ltr",
        ]


@pytest.mark.parametrize("width", [1280, 360])
def test_a_long_chat_opens_at_its_last_turn_with_the_buttons_in_view(page, server, width):
    chat = [turn(role, "words " * 200) for role in ("user", "assistant") * 5] + [
        turn("user", "The last turn.")
    ]
    page.set_viewport_size({"width": width, "height": 640})
    page.goto(server.start([pair(chat, "long " * 3000, "x" * 900)]))
    expect(page.get_by_text("The last turn.")).to_be_in_viewport(ratio=1)
    for _ in range(2):
        for text in ("A is better", "B is better"):
            expect(page.get_by_role("button", name=text)).to_be_in_viewport(ratio=1)
        page.locator("main").evaluate("main => main.scrollTo(0, 2000)")
    assert page.locator("main").evaluate("main => main.scrollWidth") <= width
