/** The AI SDK's input: which of its texts vouch for the values in them, and what the model gets in their place. */

import type { Instructions, ModelMessage } from "ai";
import { Blocked } from "./errors.ts";
import type { PromptOptions, Run } from "./firewall.ts";
import type { PromptKind } from "./wire.ts";

const AT_ONCE = 8;
const conversations = new WeakMap<Run, Conversation>();

/** What one run has been told so far, so that a history that is sent again is not judged again. */
export class Conversation {
  /** The ids of calls whose results went through the firewall. */
  readonly judgedCalls = new Set<string>();
  readonly #run: Run;
  readonly #told = new Set<string>();
  readonly #replaced = new Map<string, string>();

  private constructor(run: Run) {
    this.#run = run;
  }

  static of(run: Run): Conversation {
    const conversation = conversations.get(run) ?? new Conversation(run);
    conversations.set(run, conversation);
    return conversation;
  }

  /** Only the user's newest turn is sure to be theirs: an older one may have been made from results. */
  async read(messages: ModelMessage[], options: PromptOptions): Promise<void> {
    const written = messages.filter((message) => !isSummary(message));
    const last = written.findLastIndex(({ role }) => role === "user");
    const first = written.findLastIndex(({ role }, at) => at < last && (role === "assistant" || role === "tool")) + 1;
    const texts = (role: string, from?: number, to?: number) =>
      written.slice(from, to).flatMap((message) => (message.role === role ? textsOf(message) : []));
    await this.#tell(texts("system"), "opening", options);
    await this.#tell(texts("user", 0, first), "opening", options, true);
    await this.#tell(texts("user", first), "user", options);
    await this.#tell(messages.filter(isSummary).flatMap(textsOf), "summary", options, true);
  }

  /** Says that the model reads results which the firewall did not see, so the run is untrusted. */
  async distrust(options: PromptOptions): Promise<void> {
    await this.#tell([""], "summary", options);
  }

  /** The messages with their masks, or undefined if none has any. */
  masked(messages: ModelMessage[]): ModelMessage[] | undefined {
    const differs = (message: ModelMessage) => textsOf(message).some((text) => this.#replaced.has(text));
    if (!this.#replaced.size || !messages.some(differs)) return undefined;
    const given = (text: string) => this.#replaced.get(text) ?? text;
    return messages.map((message) => {
      if (!differs(message)) return message;
      const content =
        typeof message.content === "string"
          ? given(message.content)
          : message.content.map((part) => (part.type === "text" ? { ...part, text: given(part.text) } : part));
      return { ...message, content } as ModelMessage;
    });
  }

  /** An `earlier` text that is denied gives way to a notice, or it would end every later turn too. */
  async #tell(texts: string[], kind: PromptKind, options: PromptOptions, earlier = false): Promise<void> {
    const tell = async (text: string) => {
      const given = await this.#run.prompt(text, { ...options, kind }).then(
        (judged) => {
          this.#told.add(`${kind}:${text}`).add(`opening:${text}`); // what it is once a newer turn has come
          return judged;
        },
        (error) => {
          const notice = error instanceof Blocked ? error.decision?.result : undefined;
          if (earlier && options.canRewrite !== false && typeof notice === "string") return notice;
          throw error;
        },
      );
      if (given !== text) this.#replaced.set(text, given);
    };
    const untold = [...new Set(texts)].filter((text) => !this.#told.has(`${kind}:${text}`));
    for (let at = 0; at < untold.length; at += AT_ONCE) await Promise.all(untold.slice(at, at + AT_ONCE).map(tell));
  }
}

export function asMessages(instructions: Instructions | undefined): ModelMessage[] {
  return typeof instructions === "string" ? [{ role: "system", content: instructions }] : [instructions ?? []].flat();
}

export function resultsIn(messages: ModelMessage[]): { toolName: string; toolCallId: string }[] {
  return messages.flatMap(({ content }) =>
    typeof content === "string" ? [] : content.flatMap((part) => (part.type === "tool-result" ? [part] : [])),
  );
}

function isSummary(message: ModelMessage): boolean {
  return "summary" in message && message.summary === true;
}

function textsOf(message: ModelMessage): string[] {
  if (message.role !== "user" && message.role !== "system" && !isSummary(message)) return [];
  const { content } = message;
  return typeof content === "string" ? [content] : content.flatMap((part) => (part.type === "text" ? [part.text] : []));
}
