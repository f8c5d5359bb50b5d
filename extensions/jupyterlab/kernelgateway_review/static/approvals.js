// Decides without loading the page again. A card keeps its place and its height whatever becomes
// of its cell, so a second click can never land on another cell's button.

import { request } from "./requests.js";

const NO_ANSWER = "No answer came, so the cell may not be decided. Try again.";

function show(card, message, tone) {
  const outcome = card.querySelector("output");
  outcome.textContent = message;
  outcome.className = tone;
}

function settle(card, message, tone) {
  card.dataset.settled = "";
  card.querySelector("fieldset").disabled = true;
  show(card, message, tone);
}

export async function decide(event) {
  event.preventDefault();
  const card = event.target;
  const fields = new URLSearchParams(new FormData(card, event.submitter));
  const buttons = card.querySelector("fieldset");
  buttons.disabled = true;
  show(card, "Sending…", "quiet");
  const { status, response } = await request(card.action, "json", fields);
  if (response?.settled) return settle(card, response.message, status === 200 ? "good" : "warning");
  show(card, response?.message ?? NO_ANSWER, "bad");
  buttons.disabled = false;
}

// New cards go to the end. One whose cell no longer waits says what became of it.
export async function updateCards(cards, fresh) {
  if ("unknown" in fresh.dataset) return;
  const gone = [...cards.children].filter((card) => !fresh.children.namedItem(card.id));
  cards.append(...[...fresh.children].filter((card) => !cards.children.namedItem(card.id)));
  for (const card of gone.filter((card) => !card.querySelector("fieldset").disabled)) {
    const { response } = await request(card.action, "json");
    if (response?.settled && !("settled" in card.dataset)) settle(card, response.message, "warning");
  }
}
