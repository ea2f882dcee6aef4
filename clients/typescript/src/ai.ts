/** The adapter for the Vercel AI SDK. A tool is judged inside its `execute`, which no setting of the SDK can skip. */

import {
  asSchema,
  type Instructions,
  type ModelMessage,
  type PrepareStepFunction,
  type Tool,
  type ToolExecutionOptions,
  type ToolSet,
} from "ai";
import { Blocked } from "./errors.ts";
import type { CallFields, Holds, PromptOptions, Run } from "./firewall.ts";
import { asMessages, Conversation, resultsIn } from "./messages.ts";
import { isProviderRun, known } from "./provider-tools.ts";
import { isStream } from "./values.ts";
import { MASKED_NOTICE } from "./wire.ts";

type Execution = ToolExecutionOptions<unknown>;
type ModelOutput = Awaited<ReturnType<NonNullable<Tool["toModelOutput"]>>>;
type Context = Record<string, unknown>;

export interface GuardOptions<Tools extends ToolSet, Runtime extends Context = Context> extends Holds {
  tools: Tools;
  /** Give yours here: one set beside the result of `guard` would replace the step that judges prompts. */
  prepareStep?: PrepareStepFunction<NoInfer<Tools>, Runtime>;
  /** Tools to leave as they are. One that the provider runs, or that has no `execute`, must be named here. */
  unguarded?: readonly (keyof NoInfer<Tools>)[];
  /** More about a call, such as its `cost_cents` or its MCP `server`. */
  fields?: (tool: string, input: unknown) => CallFields | undefined;
}

/** Settings to spread into `generateText`, `streamText`, or what a `ToolLoopAgent`'s `prepareCall` returns. */
export function guard<Tools extends ToolSet, Runtime extends Context = Context>(
  run: Run,
  options: GuardOptions<Tools, Runtime>,
): { tools: Tools; prepareStep: PrepareStepFunction<Tools, Runtime> } {
  const conversation = Conversation.of(run);
  const unguarded = new Set(options.unguarded);
  const isGuarded = (name: string) => Object.hasOwn(options.tools, name) && !unguarded.has(name);
  const masked = new Set<string>();
  let opened: Promise<void> | undefined;

  async function open(messages: ModelMessage[], how: PromptOptions): Promise<void> {
    await conversation.read(messages, how);
    // A named run's earlier results were judged when they came, if by another process.
    const unseen = resultsIn(messages).some(
      (each) => !isGuarded(each.toolName) || !(run.fields.run_id || conversation.judgedCalls.has(each.toolCallId)),
    );
    // These tools' results reach the model within this loop, and maybe within a step.
    const unseenLater = Object.entries(options.tools).some(
      ([name, tool]) => unguarded.has(name) && (tool.execute || isProviderRun(tool)),
    );
    if (unseen || unseenLater) await conversation.distrust(how);
  }

  async function execute(key: string, tool: Tool, input: unknown, execution: Execution): Promise<unknown> {
    const { toolCallId, messages, abortSignal: signal } = execution;
    // The SDK runs calls that its user has approved before the first step. Otherwise that step was not ours.
    const resumes = messages.at(-1)?.role === "tool";
    opened ??= open(messages, { signal, canRewrite: resumes });
    await opened;
    const { name = key, payload, failed } = known(tool) ?? {};
    const whole = input as Record<string, unknown>;
    const schema = payload ? undefined : ((await asSchema(tool.inputSchema).jsonSchema) as Record<string, unknown>);
    const { wait, onHold } = options;
    const fields = { schema, call_id: toolCallId, ...options.fields?.(key, input) };
    conversation.judgedCalls.add(toolCallId);
    try {
      const permit = await run.enforce(name, payload ? whole[payload] : input, { ...fields, wait, onHold, signal });
      if (permit.decision.masked) masked.add(toolCallId);
      return await permit.execute((given) =>
        tool.execute?.(payload ? { ...whole, [payload]: given } : given, execution),
      );
    } catch (error) {
      if (failed && error instanceof Blocked) return failed(error.message);
      throw error;
    }
  }

  function guarded(name: string, tool: Tool): Tool {
    const changes: Record<string, unknown> = { ...tool };
    // The SDK must know at once whether a tool streams, and the tool must not start before its decision.
    const streams = Object.prototype.toString.call(tool.execute) === "[object AsyncGeneratorFunction]";
    changes.execute = streams
      ? async function* (input: unknown, execution: Execution) {
          const output = await execute(name, tool, input, execution);
          yield* isStream(output) ? output : [output];
        }
      : async (input: unknown, execution: Execution) => lastOf(await execute(name, tool, input, execution));
    // A provider's own tool has an output of a fixed shape, with no room for the notice.
    if (tool.type !== "provider") {
      changes.toModelOutput = async (result: { toolCallId: string; input: unknown; output: unknown }) => {
        const output = (await tool.toModelOutput?.(result)) ?? plainOutput(result.output);
        return masked.has(result.toolCallId) ? withNotice(output) : output;
      };
    }
    // For a tool that calls others, as in code mode, the SDK runs what `bind` makes.
    const caller = (tool as { experimental_toolCaller?: { bind?: (tools: ToolSet) => Tool } }).experimental_toolCaller;
    if (caller?.bind) {
      const bind = caller.bind.bind(caller);
      changes.experimental_toolCaller = { ...caller, bind: (tools: ToolSet) => guarded(name, bind(tools)) };
    }
    return changes as Tool;
  }

  const tools = Object.entries(options.tools).map(([name, tool]) => {
    if (unguarded.has(name)) return [name, tool];
    if (tool.execute && !isProviderRun(tool)) return [name, guarded(name, tool)];
    const why = isProviderRun(tool) ? "the provider runs it" : "it has no `execute`";
    throw new TypeError(
      `callwall cannot stop \`${name}\`, since ${why}. To offer it all the same, name it in \`unguarded\``,
    );
  });

  return {
    tools: Object.fromEntries(tools),
    async prepareStep(step) {
      if (step.stepNumber === 0) {
        opened = open([...asMessages(step.initialInstructions), ...step.initialMessages], {});
        await opened;
      }
      await conversation.read(step.experimental_steeringMessages ?? [], {});
      const masks = (messages: ModelMessage[], instructions: Instructions | undefined) => {
        const [given, told] = [conversation.masked(messages), conversation.masked(asMessages(instructions))];
        return { ...(given && { messages: given }), ...(told && { instructions: told as Instructions }) };
      };
      const own = await options.prepareStep?.({ ...step, ...masks(step.messages, step.instructions) });
      return {
        ...own,
        ...masks(own?.messages ?? step.messages, own?.instructions ?? own?.system ?? step.instructions),
      };
    },
  };
}

async function lastOf(output: unknown): Promise<unknown> {
  if (!isStream(output)) return output;
  let last: unknown;
  for await (last of output);
  return last;
}

/** What the SDK makes of the output of a tool that has no `toModelOutput`. */
function plainOutput(output: unknown): ModelOutput {
  if (typeof output === "string") return { type: "text", value: output };
  return { type: "json", value: JSON.parse(JSON.stringify(output) ?? "null") };
}

function withNotice(output: ModelOutput): ModelOutput {
  if (output.type === "content") return { ...output, value: [...output.value, { type: "text", text: MASKED_NOTICE }] };
  if (output.type !== "text" && output.type !== "json") return output;
  const text = output.type === "text" ? output.value : JSON.stringify(output.value);
  return { ...output, type: "text", value: `${text}\n\n${MASKED_NOTICE}` };
}
