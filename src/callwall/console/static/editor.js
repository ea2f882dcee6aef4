// The rule editor: rows to add and remove, only the fields that can take effect, and the server's reading of the draft.
import { ask, draftChanged, refresh } from "./drafts.js";

const form = document.querySelector("#rule");
const { verdict, stage, tool } = form.elements;
const reading = document.querySelector("#reading");
const save = form.querySelector(".primary");

function fits({ dataset }) {
  const lists = (names, value) => !names || names.split(" ").includes(value);
  return lists(dataset.verdicts, verdict.value) && lists(dataset.stages, stage.value);
}

// What is hidden is also not sent. On arrival, a part that holds something stays in sight whatever it is.
function showWhatApplies(arriving) {
  for (const option of stage.options) option.hidden = option.disabled = !fits(option) && !(arriving && option.selected);
  if (stage.selectedOptions[0].hidden) stage.value = [...stage.options].find((option) => !option.hidden).value;
  for (const part of form.querySelectorAll("fieldset[data-verdicts], fieldset[data-stages]")) {
    part.hidden = part.disabled = !fits(part) && !(arriving && "filled" in part.dataset);
  }
}

function explainOperator(row) {
  const { example, hint, dialect } = row.querySelector("[data-operator]").selectedOptions[0].dataset;
  row.querySelector("textarea").placeholder = example ?? "";
  row.querySelector(".hint").textContent = hint ?? "";
  const choice = row.querySelector(".dialect");
  if (choice) choice.hidden = !dialect;
}

// The server has already escaped each message.
function showFaults(faults) {
  for (const slot of form.querySelectorAll("[data-fault]")) {
    const rows = [...form.querySelectorAll(`[data-fault="${slot.dataset.fault}"]`)];
    const message = faults[slot.closest(".condition") ? `${slot.dataset.fault}.${rows.indexOf(slot)}` : slot.dataset.fault];
    slot.innerHTML = message ?? "";
    slot.hidden = !message;
    slot.parentElement.querySelector("textarea, input, select")?.setAttribute("aria-invalid", Boolean(message));
  }
}

reading.addEventListener("answered", () => {
  const { faults, confirm } = reading.firstElementChild.dataset;
  showFaults(JSON.parse(faults));
  save.dataset.confirm = confirm ?? "";
});

form.addEventListener("input", ({ target }) => {
  if (target.name === "verdict" || target === stage) showWhatApplies(false);
  if (target.matches("[data-operator]")) explainOperator(target.closest(".condition"));
  if (target === tool) ask(document.querySelector("#paths"), form);
});

// Whether to ask before saving depends on the draft as it is now, which the server may not have read yet.
let justRead = false;
form.addEventListener("submit", async (event) => {
  if (event.submitter !== save || justRead || form.dataset.confirmed) return;
  event.preventDefault();
  event.stopPropagation();
  do await ask(reading, form);
  while (reading.ariaBusy === "true");
  justRead = true;
  form.requestSubmit(save);
  justRead = false;
});

form.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.add) {
    const template = document.getElementById(button.dataset.add);
    const row = template.content.firstElementChild.cloneNode(true);
    template.before(row);
    if (row.querySelector("[data-operator]")) explainOperator(row);
    row.querySelector("input").focus();
  } else if (button?.matches("[data-remove]")) {
    const part = button.closest("fieldset");
    button.closest(".condition").remove();
    part.querySelector("[data-add]").focus();
    draftChanged(form);
  }
});

showWhatApplies(true);
for (const select of form.querySelectorAll("[data-operator]")) explainOperator(select.closest(".condition"));
if (!form.querySelector("[aria-invalid=true]")) refresh(form);
