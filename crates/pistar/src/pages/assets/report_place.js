// Keeps the reader's place across a refresh: what is open, which steps are chosen, and what is at the top of the window.
"use strict";

const PLACE_KEY = `place of ${location.pathname}`;
const place = JSON.parse(sessionStorage.getItem(PLACE_KEY)) ?? { open: {}, steps: {}, top: null };

// `build` gives the content, and is called only once it is opened.
function foldable(kind, key, summary, build, isOpenAtFirst = false) {
  const made = withProperties(element(`details.${kind}`, element("summary", summary)), { id: key });
  const ensureBuilt = () => made.children.length === 1 && made.append(element("div", build()));
  made.open = place.open[key] ?? isOpenAtFirst;
  if (made.open) {
    place.open[key] = true;
    ensureBuilt();
  }
  made.ontoggle = () => {
    place.open[key] = made.open;
    if (made.open) ensureBuilt();
  };
  return made;
}

// The page grows above the reader too, so the place is kept as an element and not as a distance.
function keepPlace() {
  history.scrollRestoration = "manual";
  const anchor = place.top && find(place.top.id);
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - place.top.offset);
  addEventListener("pagehide", () => {
    const begun = [...document.querySelectorAll("main [id]")].filter((part) => part.checkVisibility() && part.getBoundingClientRect().top <= 0);
    const last = begun.at(-1);
    place.top = last ? { id: last.id, offset: last.getBoundingClientRect().top } : null;
    sessionStorage.setItem(PLACE_KEY, JSON.stringify(place));
  });
}
