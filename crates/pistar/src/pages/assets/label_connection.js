// Talks to the server. A request is sent again until it is answered, and the server counts it once.
"use strict";

const TIMEOUT_MS = 5000;
const RETRY_MS = 1000;

// It is in the storage only between leaving the page and loading it again, so a duplicated tab gets none of it.
const tab = JSON.parse(sessionStorage.tab ?? "null") ?? { id: crypto.randomUUID(), sequence: 0, undoable: [] };
addEventListener("pageshow", () => sessionStorage.removeItem("tab"));
addEventListener("pagehide", () => (sessionStorage.tab = JSON.stringify(tab)));

class Refusal extends Error {}

// `onSilence` is called after each try that gets no answer.
async function ask(request, onSilence) {
  tab.sequence += 1;
  const body = JSON.stringify({ ...request, tab: tab.id, sequence: tab.sequence, labeller: find("labeller").value });
  for (;;) {
    try {
      const answer = await fetch("action", { method: "POST", headers: { "Content-Type": "application/json" }, body, signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (!answer.ok) throw new Refusal(await answer.text());
      return await answer.json();
    } catch (error) {
      if (error instanceof Refusal) throw error;
    }
    onSilence();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
