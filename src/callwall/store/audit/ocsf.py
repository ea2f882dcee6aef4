"""An event in the Open Cybersecurity Schema Framework: API Activity, with the `security_control` profile.

A field that OCSF has no place for goes under `unmapped`.
"""

from typing import Any

from callwall.store.log.events import Event

VERSION = "1.8.0"
_CLASS = 6003
_OTHER = 99  # a tool call is none of create, read, update and delete, as far as the firewall knows
_ACTIVITIES = {"decision": "Call", "hold": "Review", "change": "Administration", "spend": "Spend"}
_SEVERITIES = {
    "": (1, "Informational"),
    "low": (2, "Low"),
    "medium": (3, "Medium"),
    "high": (4, "High"),
    "critical": (5, "Critical"),
}
# By verdict, or by the outcome of a hold: the action, and then the disposition.
_CONTROLS = {
    "allow": (1, "Allowed", 1, "Allowed"),
    "audit": (3, "Observed", 17, "Logged"),
    "sanitize": (4, "Modified", 11, "Corrected"),
    "pending_approval": (_OTHER, "Held", 14, "Delayed"),
    "deny": (2, "Denied", 2, "Blocked"),
    "hold.opened": (_OTHER, "Held", 14, "Delayed"),
    "hold.approved": (1, "Allowed", 8, "Approved"),
    "hold.rejected": (2, "Denied", 25, "Rejected"),
    "hold.used": (1, "Allowed", 1, "Allowed"),
    "hold.expired": (2, "Denied", _OTHER, "Expired"),
}
_CONTROL_FIELDS = ("action_id", "action", "disposition_id", "disposition")
_MAPPED = (
    "at", "event_id", "seq", "workspace", "kind", "run_id", "reason", "severity", "alert", "key_id", "key_name", "tool",
    "server", "arguments", "rule", "notes", "policy_id", "policy_version",
)  # fmt: skip


def as_ocsf(event: Event) -> dict[str, Any]:
    fields, activity = event.as_json(), _ACTIVITIES[event.kind]
    severity_id, severity = _SEVERITIES.get(event.severity, (_OTHER, event.severity))
    control = _CONTROLS.get(event.action if event.kind == "hold" else event.verdict, ())
    by_caller = event.kind in ("decision", "spend") or event.action == "hold.opened"
    user = event.person if by_caller else event.author
    # A name that the caller merely claims must not pass for an identity, so it stays under `unmapped`.
    agent = event.agent if by_caller and not event.claimed else ""
    actor = _present(user=user and {"name": user}, app_name=agent, app_uid=by_caller and event.key_id)
    return _present(
        category_uid=6,
        category_name="Application Activity",
        class_uid=_CLASS,
        class_name="API Activity",
        activity_id=_OTHER,
        activity_name=activity,
        type_uid=_CLASS * 100 + _OTHER,
        type_name=f"API Activity: {activity}",
        time=event.at // 1000,
        severity_id=severity_id,
        severity=severity,
        message=event.reason,
        is_alert=bool(event.alert),
        **dict(zip(_CONTROL_FIELDS, control, strict=False)),
        metadata=_present(
            version=VERSION,
            profiles=["security_control"],
            product={"name": "callwall", "vendor_name": "callwall"},
            uid=event.event_id,
            sequence=event.seq,
            tenant_uid=event.workspace,
            correlation_uid=event.run_id,
            event_code=event.kind,
        ),
        actor=actor or {"app_name": "callwall"},
        src_endpoint=_present(uid=event.key_id, name=event.key_name, hostname=event.machine)
        or {"svc_name": "callwall"},
        api=_present(
            operation=event.tool or event.action or event.stage or event.kind,
            service=event.server and {"name": event.server},
            request=event.arguments and {"uid": event.call_id or event.event_id, "data": fields["arguments"]},
        ),
        firewall_rule=event.rule and _present(name=event.rule, desc=event.notes),
        policy=event.policy_id and {"uid": event.policy_id, "version": str(event.policy_version)},
        unmapped=_present(**{name: value for name, value in fields.items() if name not in _MAPPED}),
    )


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
