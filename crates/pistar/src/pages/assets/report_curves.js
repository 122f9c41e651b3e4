// The charts of a section. Its runs each have a `label` and a `colour`.
"use strict";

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

const points = (run, metric) => (run.curves[metric] ?? []).map(([x, y]) => ({ x, y }));
const smoothingOf = (run, metric) => run.averaged[metric] && `the mean of ${run.averaged[metric]} steps`;
// A policy gradient's loss says nothing about how training goes.
const tells = (run, metric) => points(run, metric).length > 0 && !(metric === "loss" && run.curves.reward);

function plane(runs, onChoose) {
  const paths = runs.flatMap((run) => {
    const [kls, rewards] = [points(run, "kl"), new Map(run.curves.reward)];
    const steps = kls.filter(({ x }) => rewards.has(x)).map(({ x, y }) => ({ x: y, y: rewards.get(x), step: x }));
    const mean = (some, key) => some.reduce((sum, point) => sum + point[key], 0) / some.length;
    const reach = Math.ceil(steps.length / 12);
    const smoothed = steps.map(({ step }, at) => {
      const near = steps.slice(Math.max(0, at - reach), at + reach + 1);
      return { x: mean(near, "x"), y: mean(near, "y"), step };
    });
    const ending = smoothed.map((_, at) => (at === smoothed.length - 1 ? 5 : 0));
    const bold = { borderWidth: 2.5, pointRadius: ending, smoothing: "a running mean" };
    const faint = { showLine: false, pointRadius: 2.5, borderWidth: 0, smoothing: smoothingOf(run, "reward") };
    return steps.length ? [line(run.label, smoothed, run.colour, bold), line("", steps, run.colour + "55", faint)] : [];
  });
  const dot = runs.map((run) => smoothingOf(run, "reward")).find(Boolean) ?? "a step";
  const caption = `Each faint dot is ${dot}, and the line is their running mean. Higher and further left is better: more reward for less change.`;
  return paths.length > 0 && chart("Reward against KL", paths, { x: KL, y: "reward", tall: true, caption, plain: runs.length === 1, onChoose });
}

function curves(runs, onChoose) {
  const parts = runs.flatMap((run) => Object.keys(run.curves)).filter((metric) => /^rewards\/.+\/mean$/.test(metric));
  const titles = { ...CURVES, ...Object.fromEntries(parts.map((metric) => [metric, `Reward ${metric.slice(8, -5)}`])) };
  return Object.entries(titles).map(([metric, title]) => {
    const lines = runs.flatMap((run) => {
      const isAlone = runs.length === 1;
      const heldOut = points(run, `eval_${metric}`);
      const marked = { borderDash: [4, 4], pointRadius: 4, pointStyle: "rectRot", smoothing: smoothingOf(run, `eval_${metric}`) };
      const heldOutLine = line(isAlone ? "held out" : `${run.label}, held out`, heldOut, isAlone ? colourOf(1) : run.colour, marked);
      const trainingLine = line(isAlone ? "training" : run.label, points(run, metric), run.colour, { smoothing: smoothingOf(run, metric) });
      return tells(run, metric) ? [trainingLine, ...(heldOut.length ? [heldOutLine] : [])] : [];
    });
    const isFixed = SHOWN_IF_CHANGING.includes(metric) && lines.every(({ data }) => data.every(({ y }) => y === lines[0].data[0].y));
    const smoothings = [...new Set(lines.map(({ smoothing }) => smoothing).filter(Boolean))];
    const caption = smoothings.length > 0 && `Each point is ${smoothings.join(" or ")}.`;
    return lines.length > 0 && !isFixed && chart(title, lines, { caption, onChoose });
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
    element("h4", isAlone ? "Checkpoints, on held-out prompts" : `Checkpoints of ${run.label}, on held-out prompts`),
    element(
      "div.grid",
      against("reward", "The reward that was trained on", colourOf(0), frontierLines(run.evaluation)),
      "kl_to_optimum" in all[0] && distances(all),
      against("judge", "The independent judge", colourOf(1)),
      against("fluency", "Fluency: log π_ref a token", colourOf(2)),
    ),
  ];
}
