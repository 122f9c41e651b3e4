// The list of a person's choices.
"use strict";

const letterOf = (index) => "ABCD"[index];

function describeChoice(choice) {
  if (choice === "skipped") return "skipped";
  if (choice === "edited") return "edited in the file";
  const ranks = [...new Set(choice.ranks)].sort();
  if (ranks.length === 1) return "a tie";
  if (choice.ranks.length === 2) return `${letterOf(choice.ranks.indexOf(ranks[0]))} is better`;
  return ranks.map((rank) => choice.ranks.flatMap((own, index) => (own === rank ? letterOf(index) : [])).join(" = ")).join(" > ");
}

// Adds a page of entries to those that are shown. `open` is given a pair's id.
function showHistory({ entries, total }, offset, open) {
  const entry = ({ id, excerpt, choice, time }) => {
    const text = withProperties(element("span.excerpt", excerpt), { dir: directionOf(excerpt) });
    const made = element("button.entry", text, element("b", describeChoice(choice)), element("span.faint", time && timeOf(time)));
    made.dataset.pair = id;
    made.onclick = () => {
      find("history").close();
      open(id);
    };
    return made;
  };
  const earlier = offset > 0 ? [...find("entries").children] : [];
  fill(find("entries"), earlier, entries.map(entry), total === 0 && element("p", "There are none yet."));
  find("older").hidden = offset + entries.length >= total;
  if (!find("history").open) find("history").showModal();
}
