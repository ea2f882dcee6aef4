export type { Connection } from "./api.ts";
export { ApprovalPending, Blocked, ResultWithheld } from "./errors.ts";
export type {
  CallFields,
  CallOptions,
  FirewallOptions,
  Holds,
  Judged,
  Permit,
  PromptOptions,
  Run,
  RunOptions,
} from "./firewall.ts";
export { Firewall } from "./firewall.ts";
export type { Call, Cause, Decision, Finding, HoldState, Place, PromptKind, Stage, Verdict } from "./wire.ts";
