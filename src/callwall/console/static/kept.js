// What is typed into a form with `data-keeps` stays in this tab until it is saved, and comes back with the form.

const SENT = "sent";
// These belong to one showing of the form.
const OWN = ["csrf_token", "once"];

const keyOf = (form) => `${form.dataset.keeps} ${form.getAttribute("action")}`;
const fieldsOf = (form) => [...form.elements].filter(({ name, type }) => name && !OWN.includes(name) && !["password", "submit", "file"].includes(type));
const ticks = (field) => field.type === "checkbox" || field.type === "radio";
const valuesOf = (form) => fieldsOf(form).filter((field) => !ticks(field) || field.checked).map(({ name, value }) => [name, value]);

export function keep(form) {
  if (!form.dataset.keeps) return;
  try {
    sessionStorage.setItem(keyOf(form), JSON.stringify({ search: location.search, values: valuesOf(form) }));
  } catch {
    sessionStorage.removeItem(keyOf(form)); // too large: an older draft must not come back in its place
  }
}

export function noteSending(form) {
  if (form.getAttribute("action") === "/sign-out") sessionStorage.clear();
  if (form.dataset.keeps) sessionStorage.setItem(SENT, keyOf(form));
}

function restore(form, values) {
  const typed = Map.groupBy(values, ([name]) => name);
  for (const template of form.querySelectorAll("template")) {
    const { name } = template.content.querySelector("[name]");
    for (const field of form.querySelectorAll(`[name="${name}"]`)) field.closest(".condition").remove();
    for (const _ of typed.get(name) ?? []) template.before(template.content.cloneNode(true));
  }
  for (const field of fieldsOf(form)) {
    const own = typed.get(field.name) ?? [];
    if (ticks(field)) field.checked = own.some(([, value]) => value === field.value);
    else if (own.length) field.value = own.shift()[1];
  }
}

function offerToDiscard(form) {
  const notice = document.querySelector("#restored").content.firstElementChild.cloneNode(true);
  notice.querySelector("button").onclick = () => {
    sessionStorage.removeItem(keyOf(form));
    location.reload();
  };
  form.before(notice);
}

if (document.querySelector("#done")) sessionStorage.removeItem(sessionStorage.getItem(SENT));
if (document.querySelector("#content")) sessionStorage.removeItem(SENT);
for (const form of document.querySelectorAll("[data-keeps]")) {
  const kept = JSON.parse(sessionStorage.getItem(keyOf(form)));
  // A form that the server refused comes back with what was typed.
  const refused = document.querySelector("main [role=alert]");
  if (!refused && kept?.search === location.search && JSON.stringify(kept.values) !== JSON.stringify(valuesOf(form))) {
    restore(form, kept.values);
    offerToDiscard(form);
  }
}
