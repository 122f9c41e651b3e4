//! Episodes of several turns, with users' tools and environments.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, number, numbers};

/// Short, so that a tiny model learns it. It marks only the last answer, and so rewrites the earlier ones.
const TEMPLATE: &str = "{% for tool in tools or [] %}{{ tool.function.name }}{{ tool.function.description }}{% endfor %}\
    {% for m in messages %}{{ m.role[0] }}:{{ '!' if m.role == 'assistant' and loop.last and not m.tool_calls }}{{ m.content }}\
    {% for call in m.tool_calls or [] %}#{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}\
    <|im_end|>{% endfor %}{{ 'a:' if add_generation_prompt }}";
const TOOLS: &str = r#"
import os, time
def up(x: str) -> str:
    """Up.

    Args:
        x: A letter.
    """
    if os.path.exists("slow"):
        time.sleep(float(open("slow").read()) * (1 + ord(x) % 3))
    if x == "c":
        raise ValueError("not c")
    return x.upper()

def heard(completions, **_):
    return [float(any(turn["role"] == "tool" and turn["content"].isupper() for turn in turns)) for turns in completions]
"#;
const GAME: &str = r#"
import os, sqlite3, time
resets = 0
class Game:
    def __init__(self):
        self.store = sqlite3.connect(":memory:")
    def reset(self, secret, **_):
        global resets
        resets += 1
        if resets > 8 and os.path.exists("fault"):
            exec(open("fault").read())
        self.turns = 0
        return secret
    async def up(self, x: str) -> str:
        """Up.

        Args:
            x: A letter.
        """
        return x.upper()
    def __call__(self, text):
        self.store.execute("select 1")
        self.turns += 1
        return "b" if self.turns < 2 else None
    def get_reward(self):
        return self.turns

def twice(environments, **_):
    return [2.0 * environment.turns for environment in environments]
"#;
const RUN: &str = "--model caller --data letters.jsonl --max-completion-length 60 --beta 0.1 --learning-rate 1e-4 \
                   --per-device-train-batch-size 8 --num-generations 4 --max-steps 3";

/// With a model `caller` that has been taught to call `up` on the user's letter, most of the time.
fn taught() -> Sandbox {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.add_model("untaught", "chat", None, 1);
    sandbox.write("untaught/chat_template.jinja", TEMPLATE);
    sandbox.write("tools.py", TOOLS);
    sandbox.write("game.py", GAME);
    let tools = json!([{"type": "function", "function": {"name": "up", "description": "Up."}}]);
    let said = |role: &str, content: &str| json!({"role": role, "content": content});
    let mut rows = Vec::new();
    for letter in ["a", "b", "c", "a", "b", "c"] {
        let call = json!([{"type": "function", "function": {"name": "up", "arguments": {"x": letter}}}]);
        let calling = json!({"role": "assistant", "content": "", "tool_calls": call});
        let turns =
            [said("user", letter), calling, said("tool", &letter.to_uppercase()), said("assistant", "ok")];
        rows.push(json!({"messages": turns, "tools": tools}));
    }
    rows.push(json!({"messages": [said("user", "a"), said("assistant", "ok")], "tools": tools}));
    sandbox.write_rows("calls.jsonl", rows);
    sandbox
        .write_rows("letters.jsonl", ["a", "b", "c"].map(|letter| json!({"prompt": letter, "secret": ""})));
    sandbox.succeed(
        "sft --model untaught --data calls.jsonl --max-steps 200 --learning-rate 1e-2 --output caller",
    );
    sandbox
}

fn contents_of(role: &str, turns: &Value) -> Vec<String> {
    let own = turns.as_array().unwrap().iter().filter(|turn| turn["role"] == role);
    own.map(|turn| turn["content"].as_str().unwrap().into()).collect()
}

#[test]
fn every_method_trains_with_tools_and_other_commands_use_them() {
    let sandbox = taught();
    let tools = "--tools tools.py --reward tools.py:heard";
    for method in ["ppo", "rloo", "grpo", "rft"] {
        sandbox.succeed(&format!("{method} {RUN} {tools} --output {method}")).says(&["tools up"]);
        let samples = sandbox.rows(&format!("{method}/samples.jsonl"));
        assert!(
            samples.iter().any(|row| contents_of("tool", &row["messages"]) == ["B"] && row["reward"] == 1.0)
        );
    }
    let steps = sandbox.metrics("grpo");
    let total = |name: &str| steps.iter().filter_map(|step| step[name].as_f64()).sum::<f64>();
    assert!(total("tools/call_frequency") > 1.5 && total("tools/failure_frequency") > 0.0);
    assert!(steps.iter().all(|step| number(&step["policy/sampler_gap"]) < 1e-4));
    sandbox.succeed("sft --model caller --data rft/kept.jsonl --max-steps 1 --output again");

    let generate = "generate --model caller --data letters.jsonl --tools tools.py:up --temperature 0";
    let rows = sandbox
        .succeed(&format!("{generate} --max-completion-length 60 --max-tool-calling-iterations 1"))
        .rows();
    assert_eq!(contents_of("tool", &rows[2]["completion"]), ["{'error': 'not c'}"]);
    assert_eq!(
        rows[1]["completion"][0]["tool_calls"][0]["function"],
        json!({"name": "up", "arguments": {"x": "b"}})
    );
    assert_eq!(numbers(&rows[1]["logprobs"]).len(), numbers(&rows[1]["token_ids"]).len());
    for limit in ["--max-tool-calling-iterations 0", "--max-completion-length 14"] {
        let rows = sandbox.succeed(&format!("{generate} {limit}")).rows();
        assert!(contents_of("tool", &rows[1]["completion"]).is_empty(), "{limit}");
    }

    let chat = sandbox.run("chat --model caller --tools tools.py:up --temperature 0", "b\n");
    assert!(chat.stdout.starts_with("#up{\"x\": \"b\"}") && chat.stdout.contains("ok"), "{}", chat.stdout);
    chat.says(&["t:B"]);
    let eval = "eval --model grpo --data letters.jsonl --reward tools.py:heard --json";
    sandbox.refuse(eval, &["was trained with tools.py"]);
    assert!(number(&sandbox.succeed(&format!("{eval} --tools tools.py")).rows()[0]["reward"]) > 0.3);
}

#[test]
fn slow_tools_run_side_by_side_and_change_no_byte_unless_they_pass_their_limit() {
    let sandbox = taught();
    let line = format!("grpo {RUN} --tools tools.py --reward tools.py:heard");
    sandbox.succeed(&format!("{line} --output quick"));
    sandbox.write("slow", "0.05");
    sandbox.succeed(&format!("{line} --output slow-run"));
    assert!(sandbox.weights("slow-run") == sandbox.weights("quick"));

    // One after another, 48 calls would take 48 seconds to be given up.
    sandbox.write("slow", "1000");
    let began = Instant::now();
    let generate = "generate --model caller --data letters.jsonl --tools tools.py:up --temperature 0 --tool-timeout 1 \
                    --num-generations 16 --max-tool-calling-iterations 1 --max-completion-length 90";
    let rows = sandbox.succeed(generate).rows();
    assert!(began.elapsed() < Duration::from_secs(40), "the calls waited for each other");
    assert_eq!(contents_of("tool", &rows[20]["completion"]), ["{'error': 'up gave no answer in 1 seconds'}"]);
}

#[test]
fn an_environment_answers_turns_gives_a_reward_and_may_fail_without_losing_a_step() {
    let sandbox = taught();
    let line = format!(
        "rloo {RUN} --environment game.py:Game --reward game.py:twice --tool-timeout 2 --resume --output"
    );
    sandbox.succeed(&format!("{line} whole"));
    let samples = sandbox.rows("whole/samples.jsonl");
    assert!(samples.iter().any(|row| contents_of("user", &row["messages"]) == ["b"]));
    for step in sandbox.metrics("whole") {
        let turns = number(&step["rewards/Game/mean"]);
        assert!(turns > 0.0 && (number(&step["reward"]) - 3.0 * turns).abs() < 1e-9, "{step}");
    }

    for (run, fault, phrase) in
        [("a", "1 / 0", "ZeroDivisionError"), ("b", "time.sleep(1000)", "`reset` gave no answer")]
    {
        sandbox.write("fault", fault);
        sandbox.run(&format!("{line} {run}"), "").says(&[
            "the environment game.py:Game",
            phrase,
            "step-1 is whole",
        ]);
        std::fs::remove_file(sandbox.path("fault")).unwrap();
        sandbox.succeed(&format!("{line} {run}"));
        assert!(sandbox.weights(run) == sandbox.weights("whole"));
    }
}

#[test]
fn tools_that_cannot_be_used_are_refused_before_any_work() {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.add_model("caller", "chat", None, 1);
    sandbox.write("tools.py", TOOLS);
    sandbox.write("bad.py", "def add(a, b: int):\n    'Adds.'\nclass Still:\n    pass\n");
    sandbox.write_rows("letters.jsonl", [json!({"prompt": "a"})]);
    for (flags, phrase) in [
        ("--tools bad.py", "`add` has no type hint for `a`"),
        ("--tools tools.py:up", "doesn't tell the model of its tools"),
        ("--tools tools.py:down", "no function `down`"),
        ("--tools absent.py", "no file"),
        ("--environment bad.py:Still", "no method `reset`"),
        ("--environment bad.py", "FILE.py:CLASS"),
        ("--max-tool-calling-iterations 2", "there are no --tools"),
        ("--reward environment", "get_reward"),
    ] {
        sandbox.refuse(&format!("grpo {RUN} --reward length {flags} --output out"), &[phrase]);
    }
}
