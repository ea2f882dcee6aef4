/** The decision API's routes. Whatever is not a well-formed answer throws Blocked, and an abort its own reason. */

import { askDisk } from "./disk.ts";
import { Blocked } from "./errors.ts";
import { isPlain, write } from "./values.ts";
import { type Call, type Decision, type HoldState, LINKS_NEEDED, STATUS_OF, type Verdict } from "./wire.ts";

const MOST_ROUNDS = 16; // of questions about links: each answer may bring the search to a further rule
const LONGEST_POLL_SECONDS = 30;
const STATES: unknown[] = ["pending", "approved", "rejected", "expired", "used"] satisfies HoldState[];

export interface Connection {
  /** The server, such as `http://127.0.0.1:8484`. */
  url: string | undefined;
  /** From `callwall key add`. */
  key: string | undefined;
  /** Seconds that the server has for an answer: 15. */
  timeout?: number;
  /** In place of the global one, as for a proxy or a company's CA. */
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
}

interface Answer {
  status: number;
  body: Record<string, unknown>;
}

export class DecisionApi {
  readonly #url: string;
  readonly #key: string;
  readonly #timeout: number;
  readonly #fetch: Connection["fetch"];

  constructor({ url, key, timeout = 15, fetch }: Connection) {
    const parts = URL.parse(url ?? "");
    if (!parts || !["http:", "https:"].includes(parts.protocol) || parts.username || parts.password) {
      throw new TypeError("`url` must look like http://127.0.0.1:8484 or https://callwall.example.com");
    }
    this.#key = key?.trim() ?? "";
    if (!/^[!-~]+$/.test(this.#key)) {
      throw new TypeError("`key` must be an agent key; `callwall key add NAME` makes one on the server");
    }
    if (!(timeout > 0 && timeout <= 3600)) throw new TypeError("`timeout` must be from 0 to 3600 seconds");
    this.#url = parts.origin + parts.pathname.replace(/\/$/, "");
    this.#timeout = timeout;
    this.#fetch = fetch;
  }

  /** One decision, whatever its verdict. Never sent twice, since the first may have used an approval. */
  async evaluate(call: Call, signal?: AbortSignal): Promise<Decision> {
    let answer = await this.#request("/evaluate", call, signal);
    for (let round = 1, place = call.place; answer.status === LINKS_NEEDED && round < MOST_ROUNDS; round++) {
      const { paths } = answer.body;
      if (!place || !Array.isArray(paths)) break;
      const found = Object.fromEntries(paths.map((path) => [path, askDisk(String(path))]));
      place = { ...place, links: { ...place.links, ...found } };
      answer = await this.#request("/evaluate", { ...call, place }, signal);
    }
    const { status, body } = answer;
    const forwarded = call.stage === "prompt" || call.stage === "result" ? !body.masked || "result" in body : true;
    const whole = typeof body.reason === "string" && typeof body.event_id === "string" && "arguments" in body;
    if (status !== STATUS_OF[body.verdict as Verdict] || !whole || !forwarded) throw this.#unusable(answer);
    return body as unknown as Decision;
  }

  /** A hold's state, as soon as it is no longer pending or `seconds` have passed. */
  async waitFor(approvalId: string, seconds: number, signal?: AbortSignal): Promise<HoldState> {
    const deadline = performance.now() + seconds * 1000;
    while (true) {
      const poll = Math.min(Math.max(deadline - performance.now(), 0) / 1000, LONGEST_POLL_SECONDS);
      const path = `/approvals/${encodeURIComponent(approvalId)}?wait=${poll.toFixed(3)}`;
      const answer = await this.#request(path, undefined, signal, poll);
      if (answer.status !== 200 || !STATES.includes(answer.body.state)) throw this.#unusable(answer);
      if (answer.body.state !== "pending" || performance.now() >= deadline) return answer.body.state as HoldState;
    }
  }

  async #request(path: string, call: Call | undefined, signal: AbortSignal | undefined, wait = 0): Promise<Answer> {
    let status: number;
    let text: string;
    const timeout = AbortSignal.timeout(Math.ceil((this.#timeout + wait) * 1000));
    try {
      const response = await (this.#fetch ?? fetch)(`${this.#url}/api/v1/firewall${path}`, {
        method: call ? "POST" : "GET",
        headers: { authorization: `Bearer ${this.#key}`, "content-type": "application/json" },
        body: call && write(call),
        redirect: "manual",
        signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
      });
      [status, text] = [response.status, await response.text()];
    } catch (error) {
      signal?.throwIfAborted();
      const cause = error instanceof Error && error.cause instanceof Error ? error.cause : error;
      throw new Blocked(`the firewall at ${this.#url} gave no decision: ${cause}`);
    }
    try {
      const body: unknown = JSON.parse(text);
      return { status, body: isPlain(body) ? body : {} };
    } catch {
      return { status, body: {} };
    }
  }

  #unusable({ status, body }: Answer): Blocked {
    const cause = isPlain(body.error) ? body.error.message : "it is not a callwall answer";
    return new Blocked(`the firewall at ${this.#url} answered HTTP ${status}: ${cause}`);
  }
}
