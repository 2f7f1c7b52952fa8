// Keeps the page live by fetching it again. The server does all the rendering and escaping.
"use strict";

const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");
let headers = {};

// What a page shows, apart from the figures and the buttons' labels.
function outline(root) {
  return [...root.querySelectorAll("h2, p, td, pre, label")].map((node) => node.textContent).join("\n");
}

async function refresh() {
  try {
    const response = await fetch(location.pathname, { headers });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (outline(fresh) === outline(main)) {
      // Only the figures change, so that a selection or a half-typed token survives.
      const figures = fresh.querySelectorAll("dd");
      main.querySelectorAll("dd").forEach((node, at) => (node.textContent = figures[at].textContent));
    } else {
      main.replaceChildren(...fresh.childNodes);
    }
    trouble.textContent = response.status === 401 && headers.Authorization ? "That token is wrong." : "";
  } catch {
    trouble.textContent = "The server does not answer.";
  }
}

main.addEventListener("submit", (event) => {
  event.preventDefault();
  headers = { Authorization: `Bearer ${event.target.querySelector("input").value.trim()}` };
  refresh();
});

main.addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  const line = target.previousElementSibling;
  getSelection().selectAllChildren(line);
  // A page that is neither local nor under TLS has no clipboard object.
  const isCopied = await navigator.clipboard?.writeText(line.textContent).then(() => true, () => false);
  target.textContent = isCopied || document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    await refresh();
  }
})();
