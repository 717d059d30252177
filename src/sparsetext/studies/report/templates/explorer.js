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
  const form = root.querySelector("form"), section = root.closest("section");
  const { search, mark, prompt: firstPrompt, all } = form.elements;
  const writers = [...form.querySelectorAll("[name=by]")];
  const hasSeeds = data.prompts.some((prompt) => prompt.samples.some((sample) => sample[1] > 0));
  let matches, start, pageSize, pattern;

  // The choices as a link, such as #texts&prompt=7&by=A,C&mark=w&search=cat
  function address(promptId) {
    const choices = new URLSearchParams({ prompt: promptId });
    if (!all.checked) choices.set("by", writers.filter((box) => box.checked).map((box) => box.value));
    for (const { name, value } of [mark, search]) if (value) choices.set(name, value);
    return `#${section.id}&${choices}`.replaceAll("%2C", ",");
  }

  function follow(hash) {
    const choices = new URLSearchParams(hash.slice(1));
    search.value = choices.get("search") ?? "";
    mark.value = choices.get("mark") in data.filters ? choices.get("mark") : "";
    for (const box of writers) box.checked = choices.get("by")?.split(",").includes(box.value) ?? true;
    filter();
    const id = choices.get("prompt"), at = matches.findIndex(([prompt]) => prompt.id === id);
    show(Math.max(at, 0));
    if (id && at < 0) root.querySelector("output").prepend(`Prompt ${id} is not among these. `);
  }

  function followAddress() {
    if (location.hash.split("&")[0] !== `#${section.id}`) return;
    follow(location.hash);
    section.scrollIntoView();
  }

  function filter() {
    const chosen = writers.filter((box) => box.checked).length;
    all.checked = chosen === writers.length;
    form.querySelector("summary").textContent = `Written by ${chosen} of ${writers.length} settings`;
    const words = search.value.trim().replace(/[\\^$.*+?()[\]|{}]/g, "\\$&").replace(/\s+/g, "\\s+");
    pattern = words && new RegExp(`(${words})`, "iu");
    matches = data.prompts.flatMap((prompt) => {
      const about = [prompt.id, prompt.reference, ...prompt.turns.map((turn) => turn[1])];
      const isAsked = !pattern || about.some((text) => pattern.test(text));
      const samples = prompt.samples.filter(([place, , text, marks]) =>
        writers[place].checked && marks.includes(mark.value) && (isAsked || pattern.test(text)));
      return samples.length ? [[prompt, samples]] : [];
    });
    const mostTexts = matches.reduce((most, [, samples]) => Math.max(most, samples.length), 1);
    pageSize = Math.min(Math.max(Math.floor(TEXTS_ON_A_PAGE / mostTexts), 1), PROMPTS_ON_A_PAGE);
    firstPrompt.length = 0;
    for (const [prompt] of matches) firstPrompt.add(new Option(prompt.id, prompt.id));
  }

  function show(first) {
    firstPrompt.selectedIndex = start = first;
    const end = Math.min(start + pageSize, matches.length);
    const count = (n) => n.toLocaleString("en"), texts = matches.reduce((sum, [, samples]) => sum + samples.length, 0);
    const span = end > start + 1 ? `${count(start + 1)} to ${count(end)}` : count(end);
    root.querySelector("output").value = texts
      ? `Showing ${span} of ${count(matches.length)}, with ${count(texts)} ${texts > 1 ? "texts" : "text"} in all`
      : "No text matches.";
    for (const button of root.querySelectorAll("button")) {
      button.disabled = button.name === "next" ? end === matches.length : start === 0;
    }
    root.querySelector(".prompts").replaceChildren(...matches.slice(start, end).map((pair) => promptCard(...pair)));
  }

  function goTo(first) {
    show(Math.max(first, 0));
    history.replaceState(null, "", address(firstPrompt.value));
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
    const link = element("a", "", "Prompt ", ...highlighted(prompt.id, pattern));
    link.href = address(prompt.id);
    return element("div", "case", element("h3", "", link), asked, ...answer, sides);
  }

  function rowHeading(name, key, about, colour) {
    const letter = element("span", "letter", key);
    letter.style.borderColor = colour;
    return element("h4", "", letter, element("bdi", "name", name), element("small", "", about));
  }

  function sampleCard(_, seed, text, marks, answer, failure, quality) {
    const tags = [...marks].map((letter) => element("span", `tag ${letter}`, data.filters[letter][0]));
    const facts = [hasSeeds && `seed ${seed}`, answer && `answered ${answer}`, quality && `quality ${quality}`];
    const notes = [facts.filter(Boolean).join(", "), " ", ...tags, failure];
    return element("div", "sample", element("p", "text", ...highlighted(text, pattern)), element("small", "", ...notes));
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === all) for (const box of writers) box.checked = all.checked;
    const id = firstPrompt.value;
    if (target !== firstPrompt) filter();
    // Another choice of settings stays at the prompt, and another search starts again.
    goTo(target === search || target === mark ? 0 : matches.findIndex(([prompt]) => prompt.id === id));
  });
  for (const button of root.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      goTo(start + (button.name === "next" ? pageSize : -pageSize));
      root.querySelector(".pager").scrollIntoView({ block: "nearest" });
    });
  }
  addEventListener("hashchange", followAddress);
  follow("");
  followAddress();
}
