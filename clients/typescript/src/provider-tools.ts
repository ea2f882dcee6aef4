/** Tools that a provider defines. Rules see them as the relay does, whatever key and wrapping the AI SDK gives them. */

import type { Tool } from "ai";

interface Known {
  name: string;
  /** The part of the SDK's input that holds the arguments. */
  payload?: string;
  /** An output that carries an error's text, where the provider takes no other answer to the call. */
  failed?: (text: string) => unknown;
}

const KNOWN: Record<string, Known> = {
  "openai.shell": {
    name: "shell",
    payload: "action",
    failed: (stderr) => ({ output: [{ stdout: "", stderr, outcome: { type: "exit", exitCode: 1 } }] }),
  },
  "openai.local_shell": { name: "local_shell", payload: "action", failed: (output) => ({ output }) },
  "openai.apply_patch": {
    name: "apply_patch",
    payload: "operation",
    failed: (output) => ({ status: "failed", output }),
  },
  "openai.computer": { name: "computer" },
  "anthropic.bash": { name: "bash" },
  "anthropic.computer": { name: "computer" },
  "anthropic.memory": { name: "memory" },
  "anthropic.computer_toolset": { name: "computer" },
  "anthropic.text_editor_20241022": { name: "str_replace_editor" },
  "anthropic.text_editor_20250124": { name: "str_replace_editor" },
  "anthropic.text_editor": { name: "str_replace_based_edit_tool" },
};

export function known(tool: Tool): Known | undefined {
  return tool.type === "provider" ? (KNOWN[tool.id] ?? KNOWN[tool.id.replace(/_\d{8}$/, "")]) : undefined;
}

/** OpenAI's shell does not say so itself when it is given one of the provider's containers. */
export function isProviderRun(tool: Tool): boolean {
  if (tool.type !== "provider") return false;
  const { type = "local" } = (tool.args?.environment ?? {}) as { type?: string };
  return tool.isProviderExecuted || (tool.id === "openai.shell" && type !== "local");
}
