// What every page shares: the menu, copying, confirming, and parts of a page that keep themselves fresh.
import { draftChanged, refresh } from "./drafts.js";
import { noteSending } from "./kept.js";
import { keepFresh, load } from "./live.js";

// The server writes every time in the reader's zone.
const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
document.cookie = `callwall_zone=${zone}; path=/; max-age=31536000; samesite=lax`;

async function copy(button) {
  const text = button.closest(".command").querySelector("pre");
  getSelection().selectAllChildren(text);
  // Browsers offer the clipboard only over HTTPS and on loopback; elsewhere the text stays selected.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(text.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches(".menu-button")) button.ariaExpanded = button.ariaExpanded !== "true";
  if (button?.matches("[data-copy]")) copy(button);
  // A link that takes a field of its form along.
  const link = target.closest("a[data-with]");
  const field = link?.closest("form").elements[link.dataset.with];
  if (field) link.search = new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(link.search)), [field.name]: field.value });
});

function pruning(form) {
  const field = form.querySelector("[data-prunes]");
  const [days, before] = [Number(field?.value), Number(field?.dataset.prunes) || Infinity];
  return days > 0 && days < before && `Events older than ${days} days will be pruned. This cannot be undone.`;
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  const question = submitter?.dataset.confirm || pruning(form);
  if (!question || form.dataset.confirmed) return;
  event.preventDefault();
  const dialog = document.querySelector("#confirm");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = submitter?.textContent ?? "Confirm";
  dialog.returnValue = "";
  dialog.onclose = () => {
    if (dialog.returnValue !== "yes") return;
    form.dataset.confirmed = "yes";
    form.requestSubmit(submitter);
    delete form.dataset.confirmed;
  };
  dialog.showModal();
});

// The server also acts only once on a form, but a second sending would cut off the answer to the first.
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.method !== "post") return;
  if (form.dataset.sent) return event.preventDefault();
  form.dataset.sent = "yes";
  setTimeout(() => delete form.dataset.sent, 3000);
  noteSending(form);
});

// A page that comes back from the browser's memory shows what is no longer so.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

document.addEventListener("loaded", ({ target }) => {
  for (const id of target.querySelector("[data-idle]")?.dataset.idle.split(" ") ?? []) {
    document.querySelector(`[data-rule="${id}"] [data-if-idle]`)?.removeAttribute("hidden");
  }
});

document.addEventListener("keydown", (event) => {
  const { target, key, ctrlKey, metaKey } = event;
  if (key === "Enter" && (ctrlKey || metaKey) && target.matches("[data-submits]")) {
    event.preventDefault();
    target.form.requestSubmit();
  }
});

// `data-shown-for="kind slack webhook"`: a part of a form that only those values of the field `kind` need.
function showChosenParts() {
  for (const part of document.querySelectorAll("[data-shown-for]")) {
    const [field, ...values] = part.dataset.shownFor.split(" ");
    part.hidden = !values.includes(part.closest("form").elements[field].value);
  }
}

async function fillFromFile(picker) {
  const [file] = picker.files;
  const fault = document.getElementById(`${picker.dataset.fills}-fault`);
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    document.getElementById(picker.dataset.fills).value = text;
    fault.hidden = true;
    draftChanged(picker.form);
  } catch {
    fault.textContent = `${file.name} is not UTF-8 text. Save it as UTF-8, and choose it again.`;
    fault.hidden = false;
  }
}

document.addEventListener("change", ({ target }) => {
  showChosenParts();
  if (target.matches("[data-fills]") && target.files.length) fillFromFile(target);
});

document.addEventListener("input", ({ target }) => target.form && draftChanged(target.form));

// After a reorder or a switch the page loads again; the keyboard carries on from the same control.
const arrivedAt = document.getElementById(location.hash.slice(1));
(document.querySelector("[aria-invalid=true]") ?? arrivedAt)?.focus();

showChosenParts();
for (const panel of document.querySelectorAll("[data-at-once]")) refresh(panel.closest("form"));
for (const region of document.querySelectorAll("[data-load]")) load(region);
for (const region of document.querySelectorAll("[data-live]")) keepFresh(region);
