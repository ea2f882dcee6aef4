"""What a guarded call raises instead of running."""

from callwall.engine.decision import Decision


class Blocked(Exception):
    """The call did not run. `event_id` is None where the firewall could not be reached, so nothing was logged."""

    def __init__(self, tool: str, decision: Decision, event_id: str | None = None) -> None:
        super().__init__(tool, decision, event_id)
        self.tool, self.decision, self.event_id = tool, decision, event_id
        self.reason = decision.reason

    def __str__(self) -> str:
        return f"firewall deny: {self.reason}"

    def __repr__(self) -> str:
        # The default would print the decision, and with it the arguments.
        return f"{type(self).__name__}({self.tool!r}, {self.reason!r})"


class ApprovalPending(Blocked):
    """The call waits for a person. Once they approve, repeating it runs it, once."""

    def __init__(self, tool: str, decision: Decision, event_id: str, approval_id: str) -> None:
        super().__init__(tool, decision, event_id)
        self.args = (tool, decision, event_id, approval_id)
        self.approval_id = approval_id

    def __str__(self) -> str:
        return f"firewall_approval_pending {self.approval_id}: {self.reason}"


class ResultWithheld(Blocked):
    """The call did run, but its result could not be judged, and so is not handed on."""

    def __str__(self) -> str:
        return f"firewall withheld the result of a call that has run: {self.reason}"


# Its name in the boundary format's documentation.
BoundryBlockException = Blocked
