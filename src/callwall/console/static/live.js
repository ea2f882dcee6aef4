// Parts of a page that the server draws again, and the notice that says when it no longer does.

const INTERVAL_MS = 2000;
const PATIENCE_MS = 10_000;

class SignedOut extends Error {}

const END_OF_STEP = "<!--step-->";

function unanswered(error) {
  throw error.name === "AbortError" ? error : new Error("The server does not answer.");
}

// The part's markup. A redirect means that the session has ended. `onStep` gets each state of one that takes long.
export async function fetchPart(url, options = {}, onStep) {
  const headers = { "X-Console-Part": onStep ? "stepwise" : "1" };
  const response = await fetch(url, { ...options, redirect: "manual", headers }).catch(unanswered);
  if (response.type === "opaqueredirect") throw new SignedOut("You are signed out.");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [markup, step] = [""];
  for (let chunk; !(chunk = await reader.read().catch(unanswered)).done; ) {
    const steps = (markup + chunk.value).split(END_OF_STEP);
    markup = steps.pop();
    if (steps.length) onStep((step = steps.at(-1)));
  }
  // What a proxy in front of the server answers is not for reading.
  const ours = response.headers.get("content-type")?.startsWith("text/plain");
  if (!response.ok) throw new Error(ours ? markup : `The server answers with the status ${response.status}.`);
  return step ?? markup;
}

// A part that takes longer than its page should.
export async function load(region) {
  try {
    region.innerHTML = await fetchPart(region.dataset.load, {}, (step) => (region.innerHTML = step));
    region.dispatchEvent(new Event("loaded", { bubbles: true }));
  } catch (error) {
    region.textContent = error.message;
  }
}

// Nothing moves under a pointer or a selection, so that a click lands on what was aimed at.
function inUse(region) {
  const selection = getSelection();
  return region.querySelector(":is(tr, li):hover") || (!selection.isCollapsed && region.contains(selection.anchorNode));
}

function redraw(region, markup) {
  const focused = region.contains(document.activeElement) && document.activeElement.getAttribute("href");
  region.innerHTML = markup;
  if (focused) region.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

const failures = new Map();
let freshAt = new Date();

function report(region, error) {
  if (error) failures.set(region, error);
  else failures.delete(region);
  if (!failures.size) freshAt = new Date();
  const errors = [...failures.values()];
  const worst = errors.find((each) => each instanceof SignedOut) ?? errors[0];
  const notice = document.querySelector("#connection");
  const signIn = notice.querySelector("a");
  const text = worst ? `${worst.message.replace(/\.?$/, ".")} This page is as it was at ${freshAt.toLocaleTimeString()}.` : "";
  document.body.classList.toggle("stale", Boolean(worst));
  notice.hidden = !worst;
  notice.role = worst ? "alert" : null;
  if (notice.querySelector("div").textContent !== text) notice.querySelector("div").textContent = text;
  signIn.hidden = !(worst instanceof SignedOut);
  signIn.search = new URLSearchParams({ next: location.pathname + location.search });
}

// Until it is time, or the reader is back; after a failure, it is time soon. What took long is asked for less often.
function pause(region, took) {
  const wanted = Math.max(Number(region.dataset.every ?? INTERVAL_MS), 10 * took);
  const listening = new AbortController();
  return new Promise((resume) => {
    setTimeout(resume, failures.has(region) ? INTERVAL_MS : wanted);
    document.addEventListener("visibilitychange", resume, { signal: listening.signal });
  }).then(() => listening.abort());
}

// A region that `data-reloads` stands for its whole page, which is loaded again when the region's text changes.
export async function keepFresh(region) {
  let [took, drawn] = [0];
  for (;;) {
    await pause(region, took);
    if (document.hidden) continue;
    try {
      const asked = performance.now();
      const markup = await fetchPart(region.dataset.live, { signal: AbortSignal.timeout(PATIENCE_MS) });
      took = performance.now() - asked;
      report(region);
      if ("reloads" in region.dataset) {
        // Not while a form is on its way: its answer says more.
        if (markup !== region.textContent && !document.querySelector("[data-sent]")) return location.replace(region.dataset.live);
      } else if (markup !== drawn) {
        region.classList.toggle("paused", Boolean(inUse(region)));
        if (!inUse(region)) redraw(region, (drawn = markup));
      }
    } catch (error) {
      report(region, error);
    }
  }
}
