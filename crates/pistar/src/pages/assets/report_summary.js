// What became of a run or a recipe: its state, its figures before and after, its verdict and its warnings.
"use strict";

const report = JSON.parse(find("data").textContent);
const GOOD_OUTCOMES = ["learnt", "still_improving"];
const EVALUATED = { judge: "Judge's score", reward: "Reward", kl: "KL, nats", kl_to_optimum: "Distance to π*, nats", loss: "Held-out loss" };

// pistar writes a running report again at intervals, so one that is overdue has been left by a process that died.
const isOverdue = report.seconds_to_next > 0 && Date.now() - report.written_at > 1000 * (3 * report.seconds_to_next + 15);
const stateOf = ({ state }) => (state === "running" && isOverdue ? "silent" : state);

// Flags, and whatever is in backticks, are set as code.
const prose = (text) => text.split(/(`[^`]+`|--[a-z][a-z-]*)/).map((part, at) => (at % 2 ? element("code", part.replaceAll("`", "")) : part));
const change = (before, after) => (typeof before === "number" ? `${figure(before, [after])} → ${figure(after, [before])}` : figure(after));
const halfWidth = (interval) => (typeof interval?.[0] === "number" ? ` ± ${Number(((interval[1] - interval[0]) / 2).toPrecision(2))}` : "");

function describeState(state, activeAt) {
  const since = activeAt ? ` at ${timeOf(activeAt)}` : "";
  if (state === "running") return `running as of ${timeOf(report.written_at)}`;
  if (state === "silent") return `silent since ${timeOf(report.written_at)}, so it has probably been killed`;
  if (state === "killed") return "killed" + (activeAt ? `, and last active${since}` : "");
  return state + since;
}

function accuracy(name, results) {
  const value = figure(results.accuracy) + halfWidth(results.intervals?.accuracy);
  return { name, value, note: `"longer wins" has ${figure(results.longer_wins_accuracy)}` };
}

function lossFigures({ ends, record }) {
  const { eval_loss: heldOut, loss, accuracy: own = ends["rewards/accuracies"] } = ends;
  const [first, last] = loss ?? [];
  const before = record.derived.initial_eval_loss;
  return [
    heldOut && { name: "Held-out loss", value: change(before, heldOut[1][1]), note: typeof before === "number" ? `before training, and at step ${heldOut[1][0]}` : `at step ${heldOut[1][0]}` },
    loss && { name: "Training loss", value: change(first[1], last[1]), note: `at steps ${first[0]} and ${last[0]}` },
    own && !("accuracy" in record.results) && { name: "Accuracy", value: figure(own[1][1]), note: `at step ${own[1][0]}` },
  ];
}

// Each has a `name`, a `value` and perhaps a `note`.
function figuresOf(run) {
  const { method, results, settings } = run.record;
  const means = run.samples?.means;
  const evaluated = ([key, name]) => {
    const before = key === "kl" ? undefined : results.reference?.[key];
    const value = change(before, results[key]) + halfWidth(results.intervals?.[key]);
    return typeof results[key] === "number" && { name, value, note: before !== undefined && "the reference, and the policy" };
  };
  const byMethod = {
    pairs: () => ["pairs" in results && { name: "Pairs", value: String(results.pairs), note: settings.reward_model && "those that the reward model was least sure of" }],
    label: () => ["labels" in results && { name: "New labels", value: String(results.labels), note: settings.reward.length > 0 && "model-labelled" }, results.agreement && accuracy("Last reward model's agreement with them", results.agreement)],
    reward: () => ("accuracy" in results ? [accuracy(`Accuracy on ${results.held_out ? "held-out" : "training"} pairs`, results)] : lossFigures(run)),
    eval: () => ("accuracy" in results ? [accuracy("Accuracy", results)] : Object.entries(EVALUATED).map(evaluated)),
    export: () => ["file" in results && { name: "File", value: results.file }],
  };
  const sampled = () => ["reward", "kl"].map((key) => typeof means.after[key] === "number" && { name: EVALUATED[key], value: change(means.before[key], means.after[key]), note: `means ${means.held_out ? "" : "of "}${run.samples.title}` });
  const latest = () => ["reward", "kl"].map((key) => run.ends[key] && { name: EVALUATED[key], value: figure(run.ends[key][1][1], run.ends[key].map(([, value]) => value)), note: `at step ${run.ends[key][1][0]}` });
  const figures = byMethod[method] ?? (means ? sampled : run.ends.reward ? latest : () => lossFigures(run));
  return figures().filter(Boolean);
}

const figuresElement = (figures) => element("div.figures", figures.map(({ name, value, note }) => element("div", element("span.faint", name), element("b", value), note && element("span.faint", note))));
const verdictOf = ({ verdict }) => verdict && element(GOOD_OUTCOMES.includes(verdict.outcome) ? "p.verdict" : "p.verdict.concern", prose(verdict.text));
const failure = (error) => error && element("p.warning", element("b", "It failed. "), prose(error));

function warningsOf(run, stage) {
  const where = ({ step }) => [stage, step && `${stage ? "step" : "Step"} ${step}`].filter(Boolean).join(", ");
  return run.warnings.map((warning) => element("p.warning", where(warning) && element("b", `${where(warning)}: `), prose(warning.text)));
}

function runSummary(run, name) {
  const { method, derived, aim, settings, error } = run.record;
  const trains = "max_steps" in settings;
  const progress = run.step === 0 ? "no steps yet" : `step ${run.step}` + (derived.steps ? ` of ${derived.steps}` : "");
  const state = element("span.state", describeState(stateOf(run), run.active_at));
  return [
    element("p", name && [name, ": "], element("b", method), settings.model && ` of ${settings.model}`, " · ", state, trains && ` · ${progress}`),
    run.is_replacing && element("p.warning", "This run replaces another, whose model stays in the folder until this one has finished."),
    run.state === "failed" && failure(error),
    figuresElement(figuresOf(run)),
    verdictOf(run),
    run.evaluation && element(["over_optimised", "worsened"].includes(run.evaluation.outcome) ? "p.warning" : "p", prose(run.evaluation.verdict)),
    warningsOf(run),
    aim && element("p.faint", prose(`It ${aim}`)),
  ];
}

// `stages` are {title, round, run}. There is a row for each figure of each stage that repeats.
function roundsTable(stages) {
  const repeated = stages.filter(({ round }) => round);
  const numbers = [...new Set(repeated.map(({ round }) => round.number))];
  const rows = new Map(repeated.map(({ round }) => [round.stage, new Map()]));
  for (const { round, run } of repeated) {
    for (const shown of figuresOf(run)) {
      const own = rows.get(round.stage);
      own.set(shown.name, { ...own.get(shown.name), [round.number]: shown });
    }
  }
  const cell = (shown) => element("td", shown?.value ?? "–", shown?.note?.startsWith?.('"longer') && element("div.faint", shown.note));
  const body = [...rows].map(([stage, own]) => [...own].map(([name, cells]) => element("tr", element("td", element("b", stage), " ", name), numbers.map((number) => cell(cells[number])))));
  const head = element("tr", element("th"), numbers.map((number) => element("th", `Round ${number}`)));
  const wereChosen = repeated.some(({ run }) => run.record.method === "pairs" && run.record.settings.reward_model);
  const caveat = wereChosen && " The pairs are those that the reward model was least sure of, so it agrees less with their labels than it would with others.";
  return repeated.length > 0 && [
    element("h4", "The rounds"),
    element("div.wide.card", element("table.rounds", head, body)),
    element("p.faint", "An arrow leads from before to after. Each round has its own reward model, so its rewards can't be compared with another round's.", caveat),
  ];
}

function recipeSummary(recipe, name) {
  const stages = report.sections.flatMap(({ title, round, runs }) => runs.filter((run) => run.name === recipe.name).map((run) => ({ title, round, run })));
  const last = (isWanted) => stages.findLast(({ run }) => figuresOf(run).length > 0 && isWanted(run.record));
  const policy = last(({ method, settings }) => "max_steps" in settings && method !== "reward");
  const evaluation = last(({ method, results }) => method === "eval" && !("accuracy" in results));
  const rewardModel = last(({ method }) => method === "reward");
  const result = stages.indexOf(evaluation) > stages.indexOf(policy) ? evaluation : policy;
  const figures = [result, rewardModel].flatMap((stage) => (stage ? figuresOf(stage.run).map((shown) => ({ ...shown, name: `${stage.title}: ${shown.name}` })) : []));
  const current = recipe.stages.find(({ state }) => state !== "finished");
  const activeAt = stages.find(({ title }) => title === current?.name)?.run.active_at;
  const concerns = stages.filter((stage) => stage === policy || (stage.run.verdict && !GOOD_OUTCOMES.includes(stage.run.verdict.outcome) && stage.run.verdict.outcome !== "unclear"));
  const verdict = ({ title, run }) => {
    const made = verdictOf(run);
    made?.prepend(element("b", `${title}: `));
    return made;
  };
  return element(
    "div.lead",
    element("p", name && [name, ": "], element("span.state", current ? [`Stage ${current.name}: `, describeState(stateOf(current), activeAt), "."] : "All stages are finished.")),
    failure(recipe.error),
    figuresElement(figures),
    concerns.map(verdict),
    recipe.warnings.map((text) => element("p.warning", prose(text))),
    stages.map(({ title, run }) => warningsOf(run, title)),
    roundsTable(stages),
    current && element("div.states", recipe.stages.map((stage) => element(`span.${stateOf(stage)}`, stage.name, stage.state !== "finished" && ` · ${stateOf(stage)}`))),
  );
}
