// Shows chat messages whole: their text, reasoning, tool calls and any other field.
"use strict";

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;
const REASONING_KEYS = ["reasoning_content", "thinking", "reasoning"];

// By most of the words. A browser goes by the first, and so turns round an Arabic sentence that starts with "Python".
function directionOf(text) {
  const words = text.match(/\p{L}+/gu) ?? [];
  return 2 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length > words.length ? "rtl" : "ltr";
}

// As it was written, with a direction for each line. Fenced code is left to right.
function sourceElement(text) {
  let isInCode = false;
  const lineElement = (line) => {
    const isFence = /^\s*(```|~~~)/.test(line);
    isInCode = isInCode !== isFence;
    const isCode = isInCode || isFence;
    const made = withProperties(element(isCode ? "div.fixed" : "div", line), { dir: isCode ? "ltr" : directionOf(line) });
    made.classList.toggle("blank", line.trim() === "" && line.endsWith("\n"));
    return made;
  };
  return element("div.source", text.split(/(?<=\n)/).map(lineElement));
}

// `html` comes from pistar's own Markdown writer, which escapes the text.
function renderedElement(html) {
  const made = withProperties(element("div.markdown"), { innerHTML: html });
  for (const block of made.querySelectorAll("p, h1, h2, h3, h4, h5, h6, ul, ol, li, blockquote, table, th, td")) {
    const prose = block.cloneNode(true);
    prose.querySelectorAll("code").forEach((code) => code.remove());
    block.dir = directionOf(prose.textContent);
  }
  return made;
}

const jsonElement = (value) => element("pre", typeof value === "string" ? value : JSON.stringify(value, null, 2));
const aside = (title, content) => element("div.aside", element("div.role", title), content);

function callElement(call) {
  const { type, function: named, ...rest } = call ?? {};
  const { name, arguments: given, ...others } = { ...rest, ...named };
  return aside(["calls ", element("code", String(name))], [given !== undefined && jsonElement(given), Object.keys(others).length > 0 && jsonElement(others)]);
}

// Without `html`, the text is shown as it was written.
function turnElement({ message, html }) {
  const { role, content, tool_calls: calls, ...fields } = message;
  const reasonings = new Set(REASONING_KEYS.map((key) => fields[key]).filter((text) => typeof text === "string" && text));
  const others = Object.entries(fields).filter(([key, value]) => value !== null && !(REASONING_KEYS.includes(key) && typeof value === "string"));
  const parts = [
    [...reasonings].map((text) => aside("reasoning", sourceElement(text))),
    content?.trim() ? (html ? renderedElement(html) : sourceElement(content)) : [],
    Array.isArray(calls) ? calls.map(callElement) : calls ? aside("tool_calls", jsonElement(calls)) : [],
    others.map(([key, value]) => aside(key, jsonElement(value))),
  ].flat();
  const made = element("div.turn", role && element("div.role", role), parts.length > 0 ? parts : element("div.faint.empty", "(empty)"));
  made.dataset.role = role ?? "";
  return made;
}

// Of text or of a list of messages.
const turnsOf = (content) => (Array.isArray(content) ? content : [{ content }]).map((message) => ({ message }));
