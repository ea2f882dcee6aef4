/** What is thrown instead of running a call or handing on a result. Each message is fit for a model to read. */

import type { Decision } from "./wire.ts";

/** The call did not run. It has no `decision` if the server gave none. */
export class Blocked extends Error {
  override name = "Blocked";
  readonly reason: string;
  readonly #decision: Decision | undefined;

  constructor(reason: string, decision?: Decision, message = `firewall deny: ${reason}`) {
    super(message);
    this.reason = reason;
    this.#decision = decision;
  }

  /** A getter, so that logging the error does not print the arguments. */
  get decision(): Decision | undefined {
    return this.#decision;
  }
}

/** The call waits for a person. Once they approve, repeating it runs it, once. */
export class ApprovalPending extends Blocked {
  override name = "ApprovalPending";
  readonly approvalId: string;

  constructor(approvalId: string, decision: Decision) {
    super(decision.reason, decision, `firewall_approval_pending ${approvalId}: ${decision.reason}`);
    this.approvalId = approvalId;
  }
}

/** The call did run, but its result was denied or could not be judged. */
export class ResultWithheld extends Blocked {
  override name = "ResultWithheld";

  constructor(reason: string, decision?: Decision) {
    super(reason, decision, `firewall withheld the result of a call that has run: ${reason}`);
  }
}
