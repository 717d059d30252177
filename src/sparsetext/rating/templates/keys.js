addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  [...document.querySelectorAll("[aria-keyshortcuts]")]
    .find((control) => control.getAttribute("aria-keyshortcuts").toLowerCase() === event.key.toLowerCase())
    ?.click();
});

// The second click of a double click can land on the next page, and would answer a text that nobody has read.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

// In a long context, the end is what the text follows.
for (const context of document.querySelectorAll(".context")) context.scrollTop = context.scrollHeight;
