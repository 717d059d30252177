addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  // On a keyboard with other letters, or with digits that need Shift, a key counts by where it is.
  const key = /^[a-z\d]/i.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "");
  const control = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (each) => each.getAttribute("aria-keyshortcuts").toLowerCase() === key.toLowerCase(),
  );
  noteWhatIsSeen();
  if (control?.closest(".answers") && !hasSeenTexts) scrollBy(0, 0.8 * innerHeight);
  else control?.click();
});

// Until the end of the texts has been on the screen, an answer's key only scrolls towards it.
let hasSeenTexts = false;
function noteWhatIsSeen() {
  hasSeenTexts ||= document.querySelector(".texts")?.getBoundingClientRect().bottom <= innerHeight;
}
addEventListener("scroll", noteWhatIsSeen);

// The second half of a double tap, on the screen or a key, can land on the next page and answer an unread text.
let isTooSoon = true;
addEventListener("click", (event) => {
  if (isTooSoon && event.target.closest(".answers")) event.preventDefault();
});

addEventListener("DOMContentLoaded", () => {
  const buttons = document.querySelectorAll(".answers button");
  for (const button of buttons) button.ariaDisabled = "true";
  setTimeout(() => {
    isTooSoon = false;
    for (const button of buttons) button.ariaDisabled = null;
  }, 500);

  // In a long context, the end is what the text follows.
  for (const context of document.querySelectorAll(".context")) context.scrollTop = context.scrollHeight;
});
