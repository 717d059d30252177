"use strict";
// Only one page of prompts is ever in the document, and all text goes in as text nodes.
const TEXTS_ON_A_PAGE = 120, PROMPTS_ON_A_PAGE = 5;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function highlighted(text, pattern) {
  return pattern ? text.split(pattern).map((part, at) => (at % 2 ? element("mark", "", part) : part)) : [text];
}

for (const root of document.querySelectorAll(".explorer")) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const [search, mark, row] = ["search", "mark", "row"].map((name) => root.querySelector(`[name=${name}]`));
  const hasSeeds = data.prompts.some((prompt) => prompt.samples.some((sample) => sample[1] > 0));
  let found, starts, page, pattern;

  function filter() {
    const words = search.value.trim().replace(/[\\^$.*+?()[\]|{}]/g, "\\$&").replace(/\s+/g, "\\s+");
    pattern = words && new RegExp(`(${words})`, "iu");
    found = data.prompts.flatMap((prompt) => {
      const about = [prompt.id, prompt.reference, ...prompt.turns.map((turn) => turn[1])];
      const isAsked = !pattern || about.some((text) => pattern.test(text));
      const samples = prompt.samples.filter(([place, , text, marks]) =>
        (!row.value || place === Number(row.value)) && marks.includes(mark.value) && (isAsked || pattern.test(text)));
      return samples.length ? [[prompt, samples]] : [];
    });
    starts = [0];
    let texts = 0;
    found.forEach(([, samples], at) => {
      if (texts && (texts + samples.length > TEXTS_ON_A_PAGE || at - starts.at(-1) === PROMPTS_ON_A_PAGE)) {
        starts.push(at);
        texts = 0;
      }
      texts += samples.length;
    });
    show(0);
  }

  function show(number) {
    page = number;
    const start = starts[page], end = starts[page + 1] ?? found.length;
    const count = (n) => n.toLocaleString("en"), texts = found.reduce((sum, [, samples]) => sum + samples.length, 0);
    const span = end > start + 1 ? `Prompts ${count(start + 1)} to ${count(end)}` : `Prompt ${count(end)}`;
    root.querySelector("output").value = texts
      ? `${span} of ${count(found.length)}, with ${count(texts)} ${texts > 1 ? "texts" : "text"} in all`
      : "No text matches.";
    for (const button of root.querySelectorAll("button")) {
      button.disabled = button.name === "next" ? page === starts.length - 1 : page === 0;
    }
    root.querySelector(".found").replaceChildren(...found.slice(start, end).map((pair) => promptCard(...pair)));
  }

  function promptCard(prompt, samples) {
    const turns = prompt.turns.map(([role, text]) => element(
      "p", role ? `text turn ${role === "assistant" ? "right" : ""}` : "text prompt",
      ...(role ? [element("small", "", role)] : []), ...highlighted(text, pattern)));
    const sides = element("div", "sides"), byRow = new Map();
    if (prompt.reference) {
      const text = element("p", "text", ...highlighted(prompt.reference, pattern));
      sides.append(element("div", "reference", element("h4", "", "reference"), text));
    }
    for (const sample of samples) {
      if (!byRow.has(sample[0])) byRow.set(sample[0], sides.appendChild(element("div", "", rowHeading(...data.rows[sample[0]]))));
      byRow.get(sample[0]).append(sampleCard(...sample));
    }
    const answer = prompt.answer ? [element("p", "note", "Right answer: ", element("b", "", prompt.answer))] : [];
    const asked = element("div", "asked", element("div", "", ...turns));
    return element("div", "case", element("h3", "", "Prompt ", ...highlighted(prompt.id, pattern)), asked, ...answer, sides);
  }

  function rowHeading(name, key, about, colour) {
    const letter = element("span", "letter", key);
    letter.style.borderColor = colour;
    return element("h4", "", letter, element("bdi", "name", name), element("small", "", about));
  }

  function sampleCard(_, seed, text, marks, answer, failure) {
    const tags = [...marks].map((letter) => element("span", `tag ${letter}`, data.filters[letter][0]));
    const notes = [...(hasSeeds ? [`seed ${seed}${answer ? "," : ""} `] : []), ...(answer ? [`answered ${answer} `] : []), ...tags, failure];
    return element("div", "sample", element("p", "text", ...highlighted(text, pattern)), element("small", "", ...notes));
  }

  root.querySelector(".controls").addEventListener("input", filter);
  for (const button of root.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      show(page + (button.name === "next" ? 1 : -1));
      root.querySelector(".pager").scrollIntoView({ block: "nearest" });
    });
  }
  filter();
}
