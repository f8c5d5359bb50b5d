// The server renders every page. This keeps it current, hashes a dropped file, and opens JupyterLab.

import { decide, updateCards } from "./approvals.js";
import { request } from "./requests.js";

const REFRESH_MS = 2000;
const trouble = document.getElementById("trouble");

function tell(message) {
  trouble.textContent = message;
  trouble.hidden = !message;
}

async function update(part, fresh) {
  if (part.dataset.live === "cards") await updateCards(part, fresh);
  else if (!part.isEqualNode(fresh)) part.replaceChildren(...fresh.childNodes);
}

async function keepCurrent() {
  let stale = false;
  for (let pause = REFRESH_MS; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const began = performance.now();
    const page = (await request(location.href, "document")).response;
    // A slow search must not keep the gateway busy.
    pause = Math.max(REFRESH_MS, 5 * (performance.now() - began));
    const parts = [...document.querySelectorAll("[data-live]")];
    const fresh = parts.map((part) => page?.getElementById(part.id));
    if (fresh.every(Boolean)) {
      await Promise.all(parts.map((part, index) => update(part, fresh[index])));
      if (stale) tell("");
      stale = false;
    } else {
      tell("This page is out of date: the review does not answer, or you must sign in again. Reload it.");
      stale = true;
    }
  }
}

// The file stays in the browser. Only its hash goes to the gateway.
async function findByHash(file) {
  if (!file) return;
  try {
    const digest = await crypto.subtle.digest("SHA-256", await file.arrayBuffer());
    const bytes = Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0"));
    location.search = new URLSearchParams({ sha256: bytes.join(""), file: file.name });
  } catch {
    tell(`The browser cannot read ${file.name}: it is a folder, or too large. Search for its SHA-256.`);
  }
}

function acceptFiles(chooser) {
  const dragging = (on) => document.body.classList.toggle("dragging", on);
  chooser.addEventListener("change", () => findByHash(chooser.files[0]));
  addEventListener("dragover", (event) => {
    event.preventDefault();
    dragging(true);
  });
  addEventListener("dragleave", () => dragging(false));
  addEventListener("drop", (event) => {
    event.preventDefault();
    dragging(false);
    const { files } = event.dataTransfer;
    if (files.length > 1) tell("Drop one file at a time.");
    else findByHash(files[0]);
  });
}

// One JupyterLab serves all links. Loading it again would take seconds, and close unsaved copies.
function openInLab(event) {
  const link = event.target.closest("a[data-lab]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const lab = open("", "kernelgateway-lab");
  if (!lab) return;
  event.preventDefault();
  try {
    lab.kernelgatewayOpen(link.dataset.lab, link.hash);
  } catch {
    lab.location = link.href; // the tab is new, or shows something else
  }
  lab.focus();
}

window.name = "kernelgateway-start";
addEventListener("click", openInLab);
document.getElementById("waiting")?.addEventListener("submit", decide);
document.querySelector("select")?.addEventListener("change", (event) => event.target.form.submit());
const chooser = document.getElementById("file");
if (chooser) acceptFiles(chooser);
keepCurrent();
