/** A real `callwall serve` in a scratch home, and a scripted model provider, both on loopback. */

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import { type AddressInfo, createConnection, createServer as createTcpServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { createOpenAI } from "@ai-sdk/openai";
import { Firewall, type FirewallOptions } from "../src/index.ts";

export const SECRET = `ghp_${"a1B2c3D4e5F6".repeat(3)}`;
export const scratch = realpathSync(mkdtempSync(join(tmpdir(), "callwall-ts-")));

const rules = [
  { label: "never", tool: ["drop_table", "code"], verdict: "deny" },
  { tool: "refund", when: { "arguments.amount": { gt: 500 } }, verdict: "pending_approval" },
  { when: { "effects.commands": { runs: ["git push -f"] } }, verdict: "deny" },
  { tool: "apply_patch", when: { "arguments.path": { eq: "LICENSE" } }, verdict: "deny" },
  { tool: "note", verdict: "sanitize", sanitize: { presets: ["email"] } },
  { tool: "save", when: { "arguments.path": { path_in: [join(scratch, "vault")] } }, verdict: "deny" },
  { tool: "tag", when: { "arguments.tags[*]": { eq: "bad" } }, verdict: "deny" },
  { tool: "paint", when: { "context.plan": { eq: "free" } }, verdict: "deny" },
  { stage: "result", when: { "result.sealed": { eq: true } }, verdict: "deny" },
  { stage: "prompt", when: { text: { contains: "forbidden" } }, verdict: "deny" },
  { stage: "prompt", when: { text: { contains: "private" } }, verdict: "sanitize", sanitize: { presets: ["email"] } },
];

export async function listen(handler: RequestListener) {
  const server = createServer(handler).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  server.on("connection", (socket) => socket.unref());
  const { port } = server.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}` };
}

/** It is left in TIME_WAIT, so for a minute it goes only to a server that asks for it by its number. */
export async function closedPort() {
  const listener = createTcpServer((socket) => socket.end()).listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address() as AddressInfo;
  await once(createConnection(port, "127.0.0.1").resume(), "close");
  await once(listener.close(), "close");
  return { port, url: `http://127.0.0.1:${port}` };
}

const env = { PATH: process.env.PATH, HOME: scratch, CALLWALL_HOME: join(scratch, "home") };
const program = process.env.CALLWALL ?? join(import.meta.dirname, "../../../.venv/bin/callwall");
const callwall = (...words: string[]) => execFileSync(program, words, { env, stdio: "pipe" }).toString().trim();
const key = callwall("key", "add", "agent");
const token = callwall("user", "add", "admin", "--role", "admin");
const { port, url } = await closedPort();
const nowhere = (await closedPort()).url;
writeFileSync(join(scratch, "policy.json"), JSON.stringify({ rules }));
const upstreams = ["openai", "anthropic", "gemini"].flatMap((name) => ["--upstream", `${name}=${nowhere}`]);
const words = ["serve", "--port", String(port), "--policy", join(scratch, "policy.json"), ...upstreams];
const server = spawn(program, words, { env, stdio: ["ignore", "ignore", "inherit"] });
server.unref();
process.on("exit", () => {
  server.kill("SIGKILL");
  rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
});
while (!(await fetch(`${url}/readyz`).catch(() => undefined))?.ok) {
  if (server.exitCode !== null) throw new Error("the server did not start");
  await setTimeout(100);
}

export function connect(options: Partial<FirewallOptions> = {}): Firewall {
  return new Firewall({ url, key, wait: 0, ...options });
}

export async function manage(path: string, method = "GET") {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(`${url}/api/workspace/firewall${path}`, {
    method,
    headers,
    body: method === "GET" ? null : "{}",
  });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as { items: Record<string, unknown>[] };
}

/** Answers a hold a little later, so that the call is waiting by then. */
export const reviewer = (answer: "approve" | "reject") => (hold: { approvalId: string }) => {
  void setTimeout(30).then(() => manage(`/approvals/${hold.approvalId}/${answer}`, "POST"));
};

export type Use = [tool: string, input: unknown];

/** Speaks Chat Completions. Each turn is a list of calls; after the last it says "Done.". */
export async function scripted(...turns: Use[][]) {
  const requests: string[] = [];
  const provider = await listen(async (request, response) => {
    requests.push(await text(request));
    const tool_calls = turns[requests.length - 1]?.map(([name, input], index) => ({
      index,
      id: `call_${requests.length}_${index}`,
      type: "function",
      function: { name, arguments: JSON.stringify(input) },
    }));
    const message = { role: "assistant", ...(tool_calls ? { tool_calls } : { content: "Done." }) };
    const finish_reason = tool_calls ? "tool_calls" : "stop";
    const reply = (choice: object) => JSON.stringify({ id: "c", choices: [{ index: 0, finish_reason, ...choice }] });
    const streams = JSON.parse(requests.at(-1) ?? "").stream;
    response.setHeader("content-type", streams ? "text/event-stream" : "application/json");
    response.end(streams ? `data: ${reply({ delta: message })}\n\ndata: [DONE]\n\n` : reply({ message }));
  });
  const openai = createOpenAI({ baseURL: provider.url, apiKey: "none" });
  /** What the model last read in that role. */
  const read = (role = "tool"): string[] =>
    JSON.parse(requests.at(-1) ?? "").messages.flatMap((each: Record<string, string>) =>
      each.role === role ? [each.content] : [],
    );
  return { openai, model: openai.chat("gpt-4o"), requests, read };
}
