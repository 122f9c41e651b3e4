// Puts the report together.
"use strict";

const REFRESH_SECONDS = 30;
const LONGEST_LABEL = 24;
// With more stages than this, only the one that is under way starts open.
const STAGES_OPEN = 3;

const shown = (value) => (value === undefined ? "–" : typeof value === "string" ? value : JSON.stringify(value));
const folders = [...new Set([...report.recipes, ...report.sections.flatMap(({ runs }) => runs)].map(({ name }) => name))];

// What fits a legend: a long name loses the start that all share, and then its middle. A letter keeps it distinct.
function labelOf(folder) {
  if (folders.every((other) => other.length <= LONGEST_LABEL)) return folder;
  const isShared = (end) => folders.every((other) => other.length > end && other.startsWith(folder.slice(0, end)));
  const ends = [...folder.matchAll(/[/_-]/g)].map(({ index }) => index + 1).filter(isShared);
  const own = folder.slice(ends.at(-1) ?? 0);
  const short = own.length > LONGEST_LABEL ? `${own.slice(0, LONGEST_LABEL / 2 - 1)}…${own.slice(-LONGEST_LABEL / 2)}` : own;
  return `${String.fromCharCode(65 + (folders.indexOf(folder) % 26))} ${short}`;
}

function nameElement(folder) {
  const made = withProperties(element("b", labelOf(folder)), { title: folder });
  made.style.color = colourOf(folders.indexOf(folder));
  return folders.length > 1 && made;
}

function settings(runs, key) {
  const names = [...new Set(runs.flatMap((run) => Object.keys(run.record.settings)))];
  const settingRow = (name) => [name, ...runs.map((run) => shown(run.record.settings[name]))];
  const contentsRow = (name) => [`contents of ${name}`, ...runs.map((run) => run.record.fingerprints[name]?.replace(/\w+:(\w{8})\w+/g, "$1") ?? "–")];
  const differs = ([, ...values]) => new Set(values).size > 1;
  const table = (rows) => {
    const head = runs.length > 1 && element("tr", element("th"), runs.map((run) => element("th", run.label)));
    return element("div.wide", element("table", head, rows.map((row) => element("tr", row.map((cell) => element("td", cell))))));
  };
  const differing = [...names.filter((name) => name !== "output").map(settingRow), ...names.map(contentsRow)].filter(differs);
  const hidden = names.filter((name) => differs(contentsRow(name)) && !differs(settingRow(name)));
  return [
    differing.length > 0 && [element("h4", "What differs"), table(differing)],
    hidden.map((name) => element("p.warning", "These runs give ", element("code", name), " the same name, but its contents differ.")),
    foldable("settings", `${key}/settings`, "All settings", () => table(names.map(settingRow))),
  ];
}

function sectionContent(runs, key) {
  const isAlone = runs.length === 1;
  const keyOf = (run) => `${key}/${folders.indexOf(run.name)}`;
  const sampled = runs.filter((run) => run.extremes.length > 0);
  const explorers = sampled.map((run) => stepExplorer(run, keyOf(run), isAlone ? "The samples of a step" : `The samples of ${run.label}`));
  const choose = (step) => {
    explorers.forEach((explorer) => explorer.choose(step));
    explorers[0].element.scrollIntoView({ block: "nearest" });
  };
  const onChoose = explorers.length > 0 ? choose : undefined;
  return [
    runs.map((run) => runSummary(run, nameElement(run.name))),
    runs.map((run) => run.evaluation && [checkpoints(run, isAlone), element("h4", "Training")]),
    withProperties(element("div", element("div.halves", plane(runs, onChoose)), element("div.grid", curves(runs, onChoose))), { id: `${key}/charts` }),
    explorers.map((explorer) => explorer.element),
    runs.map((run) => run.samples && earlyAndLate(run, keyOf(run))),
    settings(runs, key),
  ];
}

function section({ title, runs }) {
  const key = `stage/${title ?? ""}`;
  const build = () => sectionContent(runs.map((run) => ({ ...run, label: labelOf(run.name), colour: colourOf(folders.indexOf(run.name)) })), key);
  if (title === null) return withProperties(element("section", build()), { id: key });
  const isOpen = report.recipes.length > 0 && (report.sections.length <= STAGES_OPEN || runs.some(({ state }) => state !== "finished"));
  return foldable("stage", key, element("h2", title), build, isOpen);
}

const fullNames = folders.filter((folder) => folders.length > 1 && labelOf(folder) !== folder);
document.title = `${report.title} · pistar`;
fill(
  document.querySelector("main"),
  withProperties(element("h1", fullNames.length > 0 ? `${folders.length} runs compared` : report.title), { id: "title" }),
  fullNames.map((folder) => element("p.faint", nameElement(folder), ` is ${folder}`)),
  report.recipes.map((recipe) => recipeSummary(recipe, nameElement(recipe.name))),
  report.sections.map(section),
);
keepPlace();
// Even an overdue page, since its run may be resumed.
if (report.seconds_to_next) setTimeout(() => location.reload(), 1000 * REFRESH_SECONDS);
