"use strict";

const REFRESH_SECONDS = 30;
const KL = "KL from the reference, nats";
const CURVES = {
  reward: "Reward",
  kl: "KL, nats a response",
  loss: "Loss",
  accuracy: "Accuracy",
  "rewards/accuracies": "Accuracy",
  margin: "Margin",
  "rewards/margins": "Margin",
  entropy: "Entropy, nats a token",
  "completions/mean_length": "Length, tokens",
  "completions/clipped_ratio": "Share cut at the limit",
  frac_reward_zero_std: "Share of groups with equal rewards",
  "val/explained_variance": "Critic's explained variance",
  beta: "β",
  grad_norm: "Gradient norm",
  learning_rate: "Learning rate",
};
const SHOWN_IF_CHANGING = ["beta", "learning_rate", "frac_reward_zero_std", "completions/clipped_ratio"];
const HEADLINES = ["reward", "kl", "loss", "accuracy", "rewards/accuracies"];
const GOOD_OUTCOMES = ["learnt", "still_improving"];

const points = (run, metric) => (run.curves[metric] ?? []).map(([x, y]) => ({ x, y }));
// A policy gradient's loss says nothing about how training goes.
const tells = (run, metric) => points(run, metric).length > 0 && !(metric === "loss" && run.curves.reward);
const shown = (value) => (value === undefined ? "–" : typeof value === "string" ? value : JSON.stringify(value));
// Flags, and whatever is in backticks, are set as code.
const prose = (text) => text.split(/(`[^`]+`|--[a-z][a-z-]*)/).map((part, at) => (at % 2 ? element("code", part.replaceAll("`", "")) : part));

function summary(run, index, isAlone) {
  const { method, status, derived, aim } = run.record;
  const progress = run.step === 0 ? "no steps yet" : `step ${run.step}` + (derived.steps ? ` of ${derived.steps}` : "");
  const name = element("b", `${run.name}: `);
  name.style.color = colourOf(index);
  const headline = (metric) => {
    const isHeldOut = points(run, `eval_${metric}`).length > 0;
    const last = points(run, isHeldOut ? `eval_${metric}` : metric).at(-1);
    return element("div", element("span.faint", `${CURVES[metric]}, ${isHeldOut ? "held out" : "latest"}`), element("b", figure(last.y)));
  };
  return [
    element("p", !isAlone && name, element("b", method), ` of ${run.record.settings.model} · ${status} · ${progress}`),
    aim && element("p.faint.text", prose(`It ${aim}`)),
    element("div.figures", HEADLINES.filter((metric) => tells(run, metric)).map(headline)),
    run.verdict && element(GOOD_OUTCOMES.includes(run.verdict.outcome) ? "p.verdict" : "p.verdict.concern", prose(run.verdict.text)),
    run.evaluation && element(["over_optimised", "worsened"].includes(run.evaluation.outcome) ? "p.warning" : "p", prose(run.evaluation.verdict)),
    run.warnings.map(({ step, text }) => element("p.warning", element("b", `Step ${step}. `), prose(text))),
  ];
}

function plane(runs) {
  const paths = runs.flatMap((run, index) => {
    const [kls, rewards] = [points(run, "kl"), new Map(run.curves.reward)];
    const steps = kls.filter(({ x }) => rewards.has(x)).map(({ x, y }) => ({ x: y, y: rewards.get(x), step: x }));
    const mean = (some, key) => some.reduce((sum, point) => sum + point[key], 0) / some.length;
    const reach = Math.ceil(steps.length / 12);
    const smoothed = steps.map(({ step }, at) => {
      const near = steps.slice(Math.max(0, at - reach), at + reach + 1);
      return { x: mean(near, "x"), y: mean(near, "y"), step };
    });
    const ending = smoothed.map((_, at) => (at === smoothed.length - 1 ? 5 : 0));
    const faint = { showLine: false, pointRadius: 2.5, borderWidth: 0 };
    return steps.length ? [line(run.name, smoothed, colourOf(index), { borderWidth: 2.5, pointRadius: ending }), line("", steps, colourOf(index) + "55", faint)] : [];
  });
  const caption = "Each faint dot is a step, and the line is their running mean. Higher and further left is better: more reward for less change.";
  return paths.length > 0 && chart("Reward against KL", paths, { x: KL, y: "reward", tall: true, caption, plain: runs.length === 1 });
}

function curves(runs) {
  const parts = runs.flatMap((run) => Object.keys(run.curves)).filter((metric) => /^rewards\/.+\/mean$/.test(metric));
  const titles = { ...CURVES, ...Object.fromEntries(parts.map((metric) => [metric, `Reward ${metric.slice(8, -5)}`])) };
  return Object.entries(titles).map(([metric, title]) => {
    const lines = runs.flatMap((run, index) => {
      const [name, heldOut] = [runs.length > 1 ? run.name : "training", points(run, `eval_${metric}`)];
      const marked = { borderDash: [4, 4], pointRadius: 4, pointStyle: "rectRot" };
      const heldOutLine = line(runs.length > 1 ? "" : "held out", heldOut, colourOf(runs.length > 1 ? index : 1), marked);
      return tells(run, metric) ? [line(name, points(run, metric), colourOf(index)), ...(heldOut.length ? [heldOutLine] : [])] : [];
    });
    const isFixed = SHOWN_IF_CHANGING.includes(metric) && lines.every(({ data }) => data.every(({ y }) => y === lines[0].data[0].y));
    return lines.length > 0 && !isFixed && chart(title, lines);
  });
}

// The best reward that each KL could buy, with its interval.
function frontierLines({ frontier }) {
  const along = (reward) => frontier.map((point) => ({ x: point.kl, y: reward(point) }));
  const edge = (end) => line("", along((point) => point.interval[end]), styled("--faint"), { borderWidth: 1, borderDash: [3, 3] });
  return frontier ? [line("the best possible", along((point) => point.reward), styled("--faint")), edge(0), edge(1)] : [];
}

function distances(all) {
  const along = (distance) => all.map((point) => ({ x: point.step, y: distance(point) }));
  const edge = (end) => line(end ? "95% interval" : "", along((point) => point.intervals.kl_to_optimum[end]), colourOf(3), { borderWidth: 1, borderDash: [3, 3] });
  return chart("Distance to π*, nats", [line("estimate", along((point) => point.kl_to_optimum), colourOf(3), { pointRadius: 3.5 }), edge(0), edge(1)], { tall: true });
}

function checkpoints(run, isAlone) {
  const { checkpoints: all, best_step: best } = run.evaluation;
  const against = (key, title, colour, further = []) => {
    const measured = all.map((point) => ({ x: point.kl, y: point[key], step: point.step }));
    const ring = { pointRadius: 9, backgroundColor: "transparent", borderWidth: 2.5 };
    const lines = [line("checkpoints", measured, colour, { pointRadius: 3.5 }), line(`the best, step ${best}`, measured.filter(({ step }) => step === best), styled("--ink"), ring)];
    return key in all[0] && chart(title, [...lines, ...further], { x: KL, tall: true });
  };
  return [
    element("h4", isAlone ? "Checkpoints, on held-out prompts" : `Checkpoints of ${run.name}, on held-out prompts`),
    element(
      "div.grid",
      against("reward", "The reward that was trained on", colourOf(0), frontierLines(run.evaluation)),
      "kl_to_optimum" in all[0] && distances(all),
      against("judge", "The independent judge", colourOf(1)),
      against("fluency", "Fluency: log π_ref a token", colourOf(2)),
    ),
  ];
}

function samples(run, isAlone) {
  const sample = ({ prompt, completion, reward, kl }) => {
    const score = reward === null ? `KL ${figure(kl)}` : figure(reward);
    return element("div.sample", element("span.score", score), element("div", element("div.faint.text", prompt), element("div.text", completion)));
  };
  const side = (title, some) => some.length > 0 && element("div.card", element("h3", title), some.map(sample));
  const { title, before, after } = run.samples;
  return [element("h4", isAlone ? `Samples: ${title}` : `Samples of ${run.name}: ${title}`), element("div.halves", side("Early", before), side("Late", after))];
}

function settings(runs) {
  const names = [...new Set(runs.flatMap((run) => Object.keys(run.record.settings)))];
  const values = (name) => runs.map((run) => shown(run.record.settings[name]));
  const table = (some) => {
    const head = runs.length > 1 && element("tr", element("th"), runs.map((run) => element("th", run.name)));
    return element("table", head, some.map((name) => element("tr", element("td", name), values(name).map((value) => element("td", value)))));
  };
  const differing = names.filter((name) => name !== "output" && new Set(values(name)).size > 1);
  return [differing.length > 0 && [element("h4", "Settings that differ"), table(differing)], element("details", element("summary", "All settings"), table(names))];
}

function section({ title, runs }) {
  const isAlone = runs.length === 1;
  return element(
    "section",
    title && element("h2", title),
    runs.map((run, index) => summary(run, index, isAlone)),
    runs.map((run) => run.evaluation && [checkpoints(run, isAlone), element("h4", "Training")]),
    element("div.halves", plane(runs)),
    element("div.grid", curves(runs)),
    runs.map((run) => run.samples && samples(run, isAlone)),
    settings(runs),
  );
}

const report = JSON.parse(document.getElementById("data").textContent);
document.title = `${report.title} · pistar`;
document.querySelector("main").append(element("h1", report.title), ...report.sections.map(section));
if (report.sections.some(({ runs }) => runs.some((run) => run.record.status === "running"))) {
  setTimeout(() => location.reload(), 1000 * REFRESH_SECONDS);
}
