"use strict";

const KEYS = { arrowleft: "left", 1: "left", arrowright: "right", 2: "right", t: "tie", s: "skip", u: "undo", backspace: "undo" };
const find = (id) => document.getElementById(id);
// Lets the server give each tab another pair, and undo each one's own choices.
const tab = (sessionStorage.tab ??= crypto.randomUUID());
let shown = null;
let isWaiting = false;

function show(view) {
  shown = view.pair;
  find("pair").hidden = !shown;
  find("finished").hidden = Boolean(shown);
  find("file").textContent = view.file;
  find("progress").textContent = `${view.done} of ${view.total} done` + (view.skipped ? `, ${view.skipped} skipped` : "");
  Object.assign(document.querySelector("progress"), { max: view.total, value: view.done });
  for (const button of document.querySelectorAll("button")) {
    button.disabled = button.dataset.action === "undo" ? !view.can_undo : !shown;
  }
  if (!shown) return;
  find("prompt").replaceChildren(promptElement(shown.prompt));
  [find("left").textContent, find("right").textContent] = shown.responses;
  window.scrollTo(0, 0);
}

// The page moves on only when the server has answered, which it does once the choice is on the disk.
async function act(action) {
  if (isWaiting || (!shown && !["next", "undo"].includes(action))) return;
  isWaiting = true;
  let problem = "";
  try {
    const body = JSON.stringify({ tab, action, pair: shown?.id });
    const answer = await fetch("action", { method: "POST", headers: { "Content-Type": "application/json" }, body });
    if (answer.ok) show(await answer.json());
    else problem = `That was not saved: ${await answer.text()}`;
  } catch {
    problem = "That was not saved: pistar label is not running. Start it again, and then repeat your choice.";
  }
  find("problem").textContent = problem;
  find("problem").hidden = !problem;
  isWaiting = false;
}

document.addEventListener("keydown", (event) => {
  const action = KEYS[event.key.toLowerCase()];
  // A key that is held down would label pairs unseen.
  if (!action || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act(action);
});
for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", () => {
    // With the focus left here, scrolling by the space bar would click again.
    button.blur();
    act(button.dataset.action);
  });
}
act("next");
