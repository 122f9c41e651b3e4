// The page on which pairs are ranked. It moves on only when a choice is on the disk.
"use strict";

// The second half of a double click, or a key that bounces, comes sooner than anyone can read a pair.
const UNSEEN_MS = 400;
const NEXT_ROUND_MS = 3000;
const UNDOABLE = 200;

let view = null;
// Of a ranking that is being made: the responses that have their places, the best first.
let placed = [];
let showsSource = false;
let isBusy = true;

const responseCount = () => view?.pair?.response_turns.length ?? 0;

function say(problem) {
  find("problem").textContent = problem;
  find("problem").hidden = !problem;
}

function setBusy(busy) {
  isBusy = busy;
  document.body.setAttribute("aria-busy", busy);
}

// Nothing else is done until it has its answer. Gives null if the server refuses it.
async function send(request, silence = "pistar label is not answering. This page goes on as soon as it does.") {
  setBusy(true);
  try {
    const answer = await ask(request, () => say(silence));
    say("");
    return answer;
  } catch (refusal) {
    say(`That was not done: ${refusal.message}`);
    setBusy(false);
    return null;
  }
}

function show(next) {
  if (!next) return;
  if (view && view.file !== next.file) tab.undoable = [];
  view = next;
  placed = [];
  find("labeller").value = view.labeller;
  const target = view.goal ?? view.total;
  const done = view.goal === null ? view.done : view.labelled;
  find("progress").textContent = `${done} of ${target} done` + (view.skipped ? `, ${view.skipped} skipped` : "");
  withProperties(document.querySelector("progress"), { max: target, value: done });
  drawPair();
  drawEnd();
  drawButtons();
  scrollToLastTurn();
  setTimeout(() => setBusy(view.is_over), UNSEEN_MS);
  if (view.is_over) awaitNextRound();
}

// A recipe serves its next round at the same address.
async function awaitNextRound() {
  await new Promise((resolve) => setTimeout(resolve, NEXT_ROUND_MS));
  show(await ask({ action: "next" }, () => {}));
}

function drawPair() {
  const { pair } = view;
  find("pair").hidden = !pair;
  find("earlier").hidden = !pair?.choice;
  if (!pair) return;
  find("pair").dataset.id = pair.id;
  if (pair.choice) {
    const keep = withProperties(element("button", "Keep it"), { id: "keep", onclick: ready(() => showPair()) });
    fill(find("earlier"), element("span", "Your choice here is: ", element("b", describeChoice(pair.choice)), ". Choosing again replaces it."), keep);
  }
  // Responses that differ only in their markup would look the same.
  const looks = pair.response_turns.map((turns) => JSON.stringify(turns.map(({ message, html }) => ({ ...message, content: html ?? message.content }))));
  const asWritten = showsSource || new Set(looks).size < looks.length;
  const turns = (all) => all.map(({ message, html }) => turnElement({ message, html: asWritten ? null : html }));
  const tools = pair.tools.length > 0 && element("details", element("summary.role", `${counted(pair.tools.length, "tool")} offered`), jsonElement(pair.tools));
  fill(find("prompt"), tools, turns(pair.prompt_turns));
  find("prompt").hidden = pair.prompt.length === 0 && !tools;
  fill(find("responses"), pair.response_turns.map((own, index) => element("section.card.response", element("h2", letterOf(index)), turns(own))));
  find("responses").dataset.count = responseCount();
  document.body.classList.toggle("as-written", asWritten);
}

function scrollToLastTurn() {
  document.querySelector("main").scrollTo(0, 0);
  const prompt = find("prompt");
  prompt.scrollTo(0, prompt.lastElementChild ? prompt.lastElementChild.offsetTop - 8 : 0);
  find("above").hidden = prompt.scrollTop === 0;
}

function drawEnd() {
  const { pair, labelled, skipped, goal, is_over: isOver, file } = view;
  find("finished").hidden = Boolean(pair);
  if (pair) return;
  const button = (id, text) => withProperties(element("button", text), { id, onclick: ready(async () => show(await send({ action: id }))) });
  const title = isOver ? "Those are all the labels that were wanted" : skipped ? "No pair is left, apart from those that were skipped" : "Every pair is labelled";
  const counts = `${counted(labelled, "pair")} of ${view.total} ${labelled === 1 ? "has" : "have"} a label` + (skipped ? `, and ${skipped} ${skipped === 1 ? "was" : "were"} skipped.` : ".");
  const use = [" Give that file as ", element("code", "--data"), " to ", element("code", "pistar reward"), " or ", element("code", "pistar dpo"), "."];
  fill(
    find("finished"),
    element("h2", title),
    element("p", counts),
    labelled > 0 && element("p", "The labels are in ", element("b", file), ".", goal === null && use),
    isOver && element("p", "pistar has gone on. If a recipe has another round, it will appear on this page."),
    !isOver && skipped > 0 && element("p.actions", button("unskip", "Show the skipped pairs again"), goal !== null && labelled > 0 && button("finish", `Go on with ${counted(labelled, "label")}`)),
  );
}

function drawButtons() {
  const count = responseCount();
  const ordinals = ["best", "second", "third"];
  const choice = (index) => {
    const place = placed.indexOf(index);
    const text = count === 2 ? `${letterOf(index)} is better` : place < 0 ? `${letterOf(index)} is ${ordinals[placed.length]}` : `${letterOf(index)}: ${ordinals[place]}`;
    const made = element("button", text, " ", element("kbd", count === 2 ? "←→"[index] : index + 1));
    return withProperties(made, { disabled: place >= 0, onclick: ready(() => prefer(index)) });
  };
  fill(find("choices"), [...Array(count).keys()].map(choice));
  document.querySelector("h1").textContent = count > 2 ? "Rank the responses, the best first" : "Which response is better?";
  find("tie").firstChild.textContent = placed.length > 0 ? "Tie the rest " : "Tie ";
  for (const id of ["tie", "skip", "source"]) find(id).disabled = count === 0;
  find("undo").disabled = view.is_over || (tab.undoable.length === 0 && placed.length === 0);
  find("open-history").disabled = view.is_over;
}

const asAction = (choice) => (choice === null ? { action: "withdraw" } : choice === "skipped" ? { action: "skip" } : { action: "rank", ranks: choice.ranks });

async function choose(choice) {
  const { id, choice: before } = view.pair;
  const silence = "pistar label is not answering, so it is not known whether that choice is saved. Leave this page open, and start pistar again if it has stopped: the choice will then count once.";
  const next = await send({ ...asAction(choice), pair: id }, silence);
  // A label that was edited in the file can't be made again from here.
  if (next && before !== "edited") tab.undoable = [...tab.undoable, { id, choice, before }].slice(-UNDOABLE);
  show(next);
}

// Those that have no place yet share the next one.
function tieTheRest() {
  const rankOf = (index) => 1 + (placed.includes(index) ? placed.indexOf(index) : placed.length);
  return choose({ ranks: [...Array(responseCount()).keys()].map(rankOf) });
}

function prefer(index) {
  if (index >= responseCount() || placed.includes(index)) return;
  placed = [...placed.slice(0, responseCount() - 2), index];
  return placed.length === responseCount() - 1 ? tieTheRest() : drawButtons();
}

async function undo() {
  if (placed.length > 0) {
    placed.pop();
    return drawButtons();
  }
  const last = tab.undoable.at(-1);
  if (!last) return;
  const next = await send({ ...asAction(last.before), pair: last.id, replacing: last.choice, show: last.id });
  tab.undoable.pop();
  show(next);
  if (next && JSON.stringify(next.pair?.choice) !== JSON.stringify(last.before)) say("That choice has been changed since, so it is left as it is.");
}

// With no id, the next that is waiting.
async function showPair(id) {
  show(await send({ action: "next", show: id }));
}

async function openHistory(offset) {
  const page = await send({ action: "history", offset });
  setBusy(false);
  if (page) showHistory(page, offset, showPair);
}

function toggleSource() {
  showsSource = !showsSource;
  find("source").setAttribute("aria-pressed", showsSource);
  drawPair();
}

// Does nothing while a request is out or a pair is new, or on a double click's second half.
function ready(action) {
  return (event) => {
    // With the focus left on a button, scrolling by the space bar would click again.
    event?.currentTarget?.blur?.();
    if (!isBusy && !(event?.detail > 1)) action();
  };
}

const BUTTONS = { tie: tieTheRest, skip: () => choose("skipped"), undo, source: toggleSource, "open-history": () => openHistory(0), older: () => openHistory(find("entries").children.length) };
for (const [id, action] of Object.entries(BUTTONS)) find(id).onclick = ready(action);

const BUTTON_KEYS = { t: "tie", s: "skip", u: "undo", backspace: "undo", m: "source", h: "open-history", escape: "keep" };
const RESPONSE_KEYS = { 1: 0, 2: 1, 3: 2, 4: 3 };
const PAIR_KEYS = { arrowleft: 0, arrowright: 1 };

document.addEventListener("keydown", (event) => {
  // A key that is held down would label pairs unseen.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target === find("labeller") || find("history").open) return;
  const key = event.key.toLowerCase();
  const index = RESPONSE_KEYS[key] ?? (responseCount() === 2 ? PAIR_KEYS[key] : undefined);
  const button = key in BUTTON_KEYS ? find(BUTTON_KEYS[key]) : find("choices").children[index];
  if (!button?.checkVisibility()) return;
  event.preventDefault();
  button.click();
});

find("prompt").onscroll = () => (find("above").style.opacity = find("prompt").scrollTop > 0 ? 1 : 0);
find("labeller").value = localStorage.labeller ?? "";
find("labeller").onchange = () => {
  localStorage.labeller = find("labeller").value.trim();
  tab.undoable = [];
  find("labeller").blur();
};
showPair();
