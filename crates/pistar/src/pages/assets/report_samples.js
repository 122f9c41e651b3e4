// A run's samples: early beside late, and the best and worst of any step.
"use strict";

function sampleElement(sample, among) {
  const { prompt, completion, messages, reward, ended, rewards = {}, extra = {} } = sample;
  const part = (name, valueOf) => {
    const value = valueOf(sample);
    return element("span.faint", `${name} ${typeof value === "number" || value === null ? figure(value, among.map(valueOf)) : JSON.stringify(value)}`);
  };
  return element(
    "div.sample",
    element(
      "div.scores",
      reward !== null && element("b", `reward ${figure(reward, among.map((other) => other.reward))}`),
      Object.keys(rewards).map((name) => part(name, (one) => one.rewards?.[name])),
      part("KL", (one) => one.kl),
      Object.keys(extra).map((name) => part(name, (one) => one.extra?.[name])),
      !ended && element("span.cut", "cut at the length limit"),
    ),
    element("div.asked", turnsOf(prompt).map(turnElement)),
    element("div.answered", turnsOf(messages ?? completion).map(turnElement)),
  );
}

const sampleCard = (title, some, among) => some.length > 0 && element("div.card", element("h3", title), some.map((sample) => sampleElement(sample, among)));

function earlyAndLate(run, key) {
  const { title, before, after } = run.samples;
  const both = [...before, ...after];
  return foldable("settings", `${key}/early`, `Early and late samples: ${title}`, () => element("div.halves", sampleCard("Early", before, both), sampleCard("Late", after, both)));
}

// Gives the element, and a function that shows the samples of the step nearest to the one it is given.
function stepExplorer(run, key, title) {
  const steps = [...new Set(run.extremes.map(({ step }) => step))];
  const slider = withProperties(element("input"), { type: "range", max: steps.length - 1, ariaLabel: "Step" });
  const chosen = element("b");
  const content = element("div");
  const extremes = ({ held_out: isHeldOut, count, samples }) => {
    const half = Math.ceil(samples.length / 2);
    const ofAll = `of ${count} ${isHeldOut ? "held-out " : ""}samples`;
    return element("div.halves", sampleCard(`The best ${ofAll}`, samples.slice(0, half), samples), sampleCard(`The worst ${ofAll}`, samples.slice(half).reverse(), samples));
  };
  const show = (wanted) => {
    const step = steps.reduce((best, other) => (Math.abs(other - wanted) < Math.abs(best - wanted) ? other : best));
    slider.value = steps.indexOf(step);
    chosen.textContent = `Step ${step}`;
    fill(content, run.extremes.filter((own) => own.step === step).map(extremes));
  };
  const choose = (step) => {
    place.steps[key] = step;
    show(step);
  };
  slider.oninput = () => choose(steps[slider.value]);
  show(place.steps[key] ?? steps.at(-1));
  const hint = "Click a curve, or drag the slider. A reward that is being hacked shows first in the best samples.";
  const made = element("div.explorer", element("h4", title), element("p.faint", hint), element("div.chooser", chosen, slider), content);
  return { element: withProperties(made, { id: `${key}/steps` }), choose };
}
