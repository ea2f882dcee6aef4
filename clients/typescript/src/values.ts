/** JavaScript values to the JSON that is judged, and the server's answer back to values. */

import { isDeepStrictEqual } from "node:util";

const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };

/** As `JSON.stringify`, but what that would hide from the policy is shown or refused. */
export function write(value: unknown, onNaN: "throw" | "null" = "throw"): string {
  return JSON.stringify(value ?? null, function (this: Record<string, unknown>, key, each: unknown) {
    const own = this[key]; // before its `toJSON`
    if (own instanceof Uint8Array || own instanceof ArrayBuffer) return new TextDecoder().decode(own);
    if (each instanceof Map) return Object.fromEntries(each);
    if (isList(each)) return [...each];
    if (each instanceof Error) return { ...each, name: each.name, message: each.message };
    if (each instanceof RegExp) return each.source;
    if (typeof each === "bigint") return rawJSON(String(each));
    if (typeof each === "number" && !Number.isFinite(each) && onNaN === "throw") {
      throw new TypeError(`${each} is no JSON number`);
    }
    if (isOpaque(each)) throw new TypeError(`a ${kindOf(each)} hides its content: give what you read from it`);
    return each;
  });
}

function isList(value: unknown): value is Iterable<unknown> {
  return [Set, URLSearchParams, Headers].some((kind) => value instanceof kind);
}

/** JSON would write `{}` for a Response, a Blob, a stream, an iterator or a promise. */
function isOpaque(value: unknown): boolean {
  if (typeof value !== "object" || value === null || Array.isArray(value) || isPlain(value)) return false;
  return !/^(Object|String|Number|Boolean|\w+Array)$/.test(kindOf(value)) && !Object.keys(value).length;
}

function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/** A copy that later changes to `value` do not reach. What is no array or plain object stays as it is. */
export function snapshot<T>(value: T): T {
  if (Array.isArray(value)) return value.map(snapshot) as T;
  if (!isPlain(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, snapshot(each)])) as T;
}

/** The server's `answer` to `value`, which was sent as `sent`. A part that it left alone keeps its type, as a Date. */
export function revive(value: unknown, sent: unknown, answer: unknown): unknown {
  if (isDeepStrictEqual(sent, answer)) return value;
  if (Array.isArray(answer) && Array.isArray(sent) && (Array.isArray(value) || isList(value))) {
    const items = [...value];
    const revived = answer.map((each, index) => revive(items[index], sent[index], each));
    if (value instanceof Set) return new Set(revived);
    if (value instanceof URLSearchParams) return new URLSearchParams(revived as [string, string][]);
    return value instanceof Headers ? new Headers(revived as [string, string][]) : revived;
  }
  if (isPlain(answer) && isPlain(sent) && (isPlain(value) || value instanceof Map)) {
    const parts = value instanceof Map ? Object.fromEntries(value) : value;
    const revived = Object.entries(answer).map(
      ([key, each]) => [key, Object.hasOwn(sent, key) ? revive(parts[key], sent[key], each) : each] as const,
    );
    return value instanceof Map ? new Map(revived) : Object.fromEntries(revived);
  }
  return answer;
}

export function isPlain(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function isStream(value: unknown): value is AsyncIterable<unknown> {
  return typeof value === "object" && value !== null && Symbol.asyncIterator in value;
}
