"use strict";

// `kind` is a tag, or "tag.class". Strings among the children become text, never markup.
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false));
  return made;
}

// A prompt is text, or chat messages.
function promptElement(prompt) {
  if (!Array.isArray(prompt)) return element("div.text", prompt);
  return element("div.turns", prompt.map((turn) => [element("div.role", turn.role), element("div.text", turn.content)]));
}
