/** Enforcement inside a program: asks the server about each prompt, call and result, and does as it says. */

import { AsyncLocalStorage } from "node:async_hooks";
import { type Connection, DecisionApi } from "./api.ts";
import { localPlace } from "./disk.ts";
import { ApprovalPending, Blocked, ResultWithheld } from "./errors.ts";
import { isPlain, isStream, revive, snapshot, write } from "./values.ts";
import { type Call, type Decision, type PromptKind, STATUS_OF } from "./wire.ts";

const WAIT_SECONDS = 300;
/** The run whose tool is running. A prompt given there opens a sub-agent, and the model may have written it. */
const inTool = new AsyncLocalStorage<Run>();

export interface Holds {
  /** Seconds that a held call waits for its reviewer: else the policy's `hold_wait_seconds`, else 300. */
  wait?: number;
  /** Told of each hold before the wait. If it throws, the call does not run. */
  onHold?: (hold: { tool: string; approvalId: string; reason: string }) => unknown;
}

export interface FirewallOptions extends Connection, Holds {
  agent?: string;
}

export interface RunOptions {
  /** Name a run that has several turns, or that another process carries on. */
  id?: string;
  context?: Record<string, unknown>;
}

export type CallFields = Pick<Call, "server" | "skill" | "call_id" | "schema" | "cost_cents" | "place">;

export interface CallOptions extends Holds, CallFields {
  signal?: AbortSignal;
}

export interface PromptOptions {
  kind?: PromptKind;
  /** False if the model gets the text as it is. One that needs a mask is then denied. */
  canRewrite?: boolean;
  signal?: AbortSignal;
}

export class Firewall extends DecisionApi {
  readonly #defaults: Holds & { agent?: string };

  constructor(options: FirewallOptions) {
    super(options);
    this.#defaults = { agent: options.agent, wait: options.wait, onHold: options.onHold };
  }

  /** One for each conversation: its calls share history and provenance. Inside a tool, it joins that tool's run. */
  run({ id, context }: RunOptions = {}): Run {
    const { agent, ...holds } = this.#defaults;
    const outer = inTool.getStore()?.fields;
    const run_id = id ? String(id) : outer?.run_id;
    const conversation = run_id ? undefined : (outer?.conversation ?? `conv_${crypto.randomUUID()}`);
    const merged = context || outer?.context ? { ...outer?.context, ...context } : undefined;
    return new Run(this, { agent, run_id, conversation, context: merged }, holds);
  }
}

export class Run {
  /** What each of its requests carries. */
  readonly fields: Readonly<Pick<Call, "agent" | "run_id" | "conversation" | "context">>;
  readonly #api: DecisionApi;
  readonly #holds: Holds;

  constructor(api: DecisionApi, fields: Run["fields"], holds: Holds) {
    this.fields = fields;
    this.#api = api;
    this.#holds = holds;
  }

  /** Adds what the user wrote, which vouches for the values in it. Gives the text for the model. */
  async prompt(text: string, { kind = "user", canRewrite = true, signal }: PromptOptions = {}): Promise<string> {
    const prompt_kind = kind === "user" && inTool.getStore() ? "opening" : kind;
    const call: Call = { ...this.fields, stage: "prompt", text, prompt_kind, can_rewrite: canRewrite };
    const decision = await this.#api.evaluate(call, signal);
    if (!goesAhead(decision)) throw new Blocked(decision.reason, decision);
    return decision.masked ? String(decision.result) : text;
  }

  /** Resolves only if the call may run, with the `arguments` to give the tool. */
  async enforce<Input>(tool: string, input: Input, options: CallOptions = {}): Promise<Permit<Input>> {
    const { signal, wait = this.#holds.wait, onHold = this.#holds.onHold } = options;
    const { server, skill, call_id, schema, cost_cents, place = localPlace() } = options;
    const named: Call = { ...this.fields, tool, server, skill, call_id, place };
    const started = performance.now();
    while (true) {
      // Read anew after a wait: an approval covers what the reviewer saw, not what objects became.
      const { given, text, floor } = read(input, "throw");
      // A tool may take bare text, which the server would read as JSON.
      const bare = given !== undefined && !text.startsWith("{");
      const args = (bare ? { input: given } : (given ?? {})) as Record<string, unknown>;
      const call = { ...named, arguments: args, schema: bare ? undefined : schema, cost_cents, floor };
      const decision = await this.#api.evaluate(call, signal);
      signal?.throwIfAborted();
      if (goesAhead(decision) && !floor) {
        if (!isPlain(decision.arguments)) throw new Blocked("the decision has no arguments to forward", decision);
        const answer = bare ? decision.arguments.input : decision.arguments;
        const forwarded = (given === undefined ? given : revive(given, JSON.parse(text), answer)) as Input;
        return new Permit(this, this.#api, { ...named, arguments: snapshot(decision.arguments) }, decision, forwarded);
      }
      const approvalId = decision.approval_id;
      if (decision.verdict !== "pending_approval" || !approvalId) throw new Blocked(decision.reason, decision);
      await onHold?.({ tool, approvalId, reason: decision.reason });
      const left = (wait ?? decision.wait_seconds ?? WAIT_SECONDS) - (performance.now() - started) / 1000;
      const state = left > 0 ? await this.#api.waitFor(approvalId, left, signal) : "pending";
      if (state === "pending" || state === "expired") throw new ApprovalPending(approvalId, decision);
    }
  }

  /** Judges the call, runs it, and judges its result. Of a stream, each item is judged as it comes. */
  async call<Input, Output>(
    tool: string,
    input: Input,
    execute: (input: Input) => Output,
    options?: CallOptions,
  ): Promise<Judged<Output>> {
    return (await this.enforce(tool, input, options)).execute(execute);
  }
}

export type Judged<Output> = Awaited<Output> extends AsyncIterable<infer Item> ? AsyncGenerator<Item> : Awaited<Output>;

/** A call that may run. */
export class Permit<Input> {
  readonly decision: Decision;
  readonly arguments: Input;
  readonly #run: Run;
  readonly #api: DecisionApi;
  readonly #call: Call;

  constructor(run: Run, api: DecisionApi, call: Call, decision: Decision, forwarded: Input) {
    this.decision = decision;
    this.arguments = forwarded;
    this.#run = run;
    this.#api = api;
    this.#call = call;
  }

  /** What to give the model: `result` itself, or a masked copy. Throws ResultWithheld. */
  async judgeResult<Result>(result: Result): Promise<Result> {
    const { given, text, floor } = read(result, "null");
    const sent: unknown = JSON.parse(text);
    const call: Call = { ...this.#call, stage: "result", result: sent, floor };
    const decision = await this.#api.evaluate(call).catch((error) => {
      throw new ResultWithheld(error instanceof Blocked ? error.reason : String(error));
    });
    if (!goesAhead(decision) || floor) throw new ResultWithheld(decision.reason, decision);
    return decision.masked ? (revive(given, sent, decision.result) as Result) : result;
  }

  /** Runs the tool with its `arguments`, and judges what it returns, yields or throws. */
  async execute<Output>(tool: (input: Input) => Output): Promise<Judged<Output>> {
    const output = await this.#attempt(() => tool(this.arguments));
    return (isStream(output) ? this.#items(output) : await this.judgeResult(output)) as Judged<Output>;
  }

  async *#items(stream: AsyncIterable<unknown>): AsyncGenerator<unknown> {
    const items = stream[Symbol.asyncIterator]();
    try {
      while (true) {
        const { done, value } = await this.#attempt(() => items.next());
        if (done) return;
        yield await this.judgeResult(value);
      }
    } finally {
      await this.#attempt(() => items.return?.());
    }
  }

  async #attempt<Output>(step: () => Output): Promise<Awaited<Output>> {
    try {
      return await inTool.run(this.#run, step);
    } catch (error) {
      const said = error instanceof Error ? String(error) : error;
      const judged = await this.judgeResult(said);
      if (judged === said) throw error;
      // A new error, since the old one's stack and cause hold the secret too.
      throw error instanceof Error ? new Error(String(judged).replace(/^Error: /, "")) : judged;
    }
  }
}

function goesAhead(decision: Decision): boolean {
  return STATUS_OF[decision.verdict] === 200;
}

/** A value that JSON cannot carry is reported, so that its refusal is logged. */
function read(value: unknown, onNaN: "throw" | "null"): { given?: unknown; text: string; floor?: Call["floor"] } {
  try {
    const text = write(value, onNaN) ?? "null";
    return { given: snapshot(value), text };
  } catch (error) {
    const reason = `the value cannot be sent as JSON: ${String(error).split("\n")[0]?.slice(0, 200)}`;
    return { text: "null", floor: { verdict: "deny", reason, cause: "refused" } };
  }
}
