/** What the decision API takes and answers. A test keeps these equal to the server's own description. */

export type Verdict = "allow" | "audit" | "sanitize" | "pending_approval" | "deny";
export type Stage = "inbound" | "response" | "mcp" | "egress" | "prompt" | "result";
export type PromptKind = "user" | "opening" | "aside" | "reminder" | "summary";
export type HoldState = "pending" | "approved" | "rejected" | "expired" | "used";
export type Cause =
  | "rule"
  | "cap"
  | "default"
  | "guard"
  | "self_protection"
  | "skill"
  | "suspension"
  | "configuration"
  | "earlier_denial"
  | "protocol"
  | "caller"
  | "unresolved"
  | "refused"
  | "reply"
  | "hold_limit"
  | "project"
  | "no_reviewer"
  | "exception"
  | "error";

/** The decision is at least this strict. */
export interface Finding {
  verdict: Verdict;
  reason: string;
  guard?: string;
  cause?: "caller" | "protocol" | "self_protection" | "refused" | "error";
  shadowed?: boolean;
  if_masked?: boolean;
}

/** Where the tool runs. */
export interface Place {
  cwd?: string | null;
  root?: string | null;
  home?: string | null;
  tmpdir?: string | null;
  shell?: string | null;
  links?: Record<string, string> | null;
  worktrees?: string[];
}

export interface Call {
  tool?: string;
  /** An object, or its raw JSON text. */
  arguments?: Record<string, unknown> | string;
  stage?: Stage;
  agent?: string;
  server?: string;
  skill?: string;
  call_id?: string;
  context?: Record<string, unknown>;
  schema?: Record<string, unknown>;
  destination?: string;
  /** Of an HTTP request, whose `destination` is its URL. */
  method?: string;
  run_id?: string;
  conversation?: string;
  text?: string;
  prompt_kind?: PromptKind;
  result?: unknown;
  cost_cents?: number;
  floor?: Finding | null;
  findings?: Finding[];
  ask?: boolean;
  can_rewrite?: boolean;
  can_rename?: boolean;
  run_made_up?: boolean;
  place?: Place | null;
}

export interface Decision {
  verdict: Verdict;
  reason: string;
  event_id: string;
  seal: string;
  cause?: Cause;
  /** What to give the tool. */
  arguments?: unknown;
  /** Of a prompt or a result: what to give the model. */
  result?: unknown;
  rule?: string | null;
  guard?: string | null;
  severity?: "low" | "medium" | "high" | "critical" | null;
  would_verdict?: Verdict | null;
  masked?: boolean;
  approval_id?: string | null;
  /** At stage `egress`: the only ones to connect to. */
  addresses?: string[];
  wait_seconds?: number | null;
}

export const STATUS_OF = { allow: 200, audit: 200, sanitize: 200, pending_approval: 202, deny: 403 } as const;
export const LINKS_NEEDED = 428;
export const MASKED_NOTICE =
  "callwall masked sensitive data in this call's arguments: the tool got a placeholder, not the value that was sent.";
