// What every report does: copy a command, open what a link leads into, and say when a table is cut.
"use strict";

document.documentElement.classList.add("scripts");

const dataIn = (element) => JSON.parse(element.querySelector("script").textContent);

// Also when it first gets a width, so that nothing inside a closed <details> is drawn.
function onWidth(element, draw) {
  let drawn = 0;
  new ResizeObserver(([entry]) => {
    const width = Math.floor(entry.contentRect.width);
    // Drawing changes the element's height, which an observer may not do before the next frame.
    if (width && width !== drawn) requestAnimationFrame(() => draw(width));
    drawn = width || drawn;
  }).observe(element);
}

for (const box of document.querySelectorAll(".to-copy")) {
  const [button, command] = [box.querySelector("button"), box.querySelector("pre")];
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP, as by many CI servers, has no navigator.clipboard.
      getSelection().selectAllChildren(command);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  for (let at = target; at; at = at.parentElement) if (at.matches("details")) at.open = true;
  target?.scrollIntoView();
}
for (const link of document.querySelectorAll("a[href^='#']")) link.addEventListener("click", () => reveal(link.hash));
addEventListener("hashchange", () => reveal(location.hash));
if (location.hash) reveal(location.hash);

for (const box of document.querySelectorAll(".scroll")) {
  const cue = Object.assign(document.createElement("p"), { className: "cue", hidden: true });
  cue.textContent = "Scroll sideways for more →";
  box.before(cue);
  onWidth(box, () => (cue.hidden = box.scrollWidth <= box.clientWidth + 1));
}
