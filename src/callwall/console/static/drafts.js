// Panels that show what the server makes of a form while it is still being filled in.
import { keep } from "./kept.js";
import { fetchPart } from "./live.js";

const PAUSE_MS = 250;
const pending = new Map();

// Posts the form and shows the answer in `panel`. An answer that a newer draft has overtaken is dropped.
export async function ask(panel, form) {
  pending.get(panel)?.abort();
  const request = new AbortController();
  pending.set(panel, request);
  panel.ariaBusy = "true";
  try {
    const body = new URLSearchParams(new FormData(form));
    const draw = (markup) => (panel.innerHTML = markup);
    draw(await fetchPart(panel.dataset.source, { method: "POST", body, signal: request.signal }, draw));
    panel.dispatchEvent(new Event("answered"));
  } catch (error) {
    if (request.signal.aborted) return;
    panel.replaceChildren(Object.assign(document.createElement("p"), { className: "quiet", textContent: error.message }));
  }
  panel.ariaBusy = "false";
}

let pause;
export function draftChanged(form) {
  keep(form);
  refresh(form);
}

export function refresh(form) {
  clearTimeout(pause);
  pause = setTimeout(() => form.querySelectorAll("[data-follows-draft]").forEach((panel) => ask(panel, form)), PAUSE_MS);
}
