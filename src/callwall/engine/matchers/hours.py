"""Time windows."""

from datetime import datetime

from callwall.engine.call import Call, microseconds, moment_of
from callwall.engine.matchers.check import Check
from callwall.policy.model import WEEKDAYS, Hours
from callwall.readers.arguments import Arguments


def compile_expiry(expires: str) -> Check:
    end = microseconds(datetime.fromisoformat(expires))
    return Check(lambda call, _: (call.at or 0) < end, lambda *_: f"it expired at {expires}", "circumstances")


def compile_hours(hours: Hours, policy_timezone: str | None) -> Check:
    from zoneinfo import ZoneInfo

    name = hours.timezone or policy_timezone
    zone = ZoneInfo(name) if name else None

    def is_open(call: Call) -> bool:
        assert call.at is not None
        local = moment_of(call.at).astimezone(zone)
        minute, day = local.hour * 60 + local.minute, local.weekday()
        if hours.start < hours.end:
            within = hours.start <= minute < hours.end
        else:
            within = minute >= hours.start or minute < hours.end
            day -= minute < hours.start  # after midnight, the window opened yesterday
        return within and (not hours.days or WEEKDAYS[day] in hours.days)

    def explain(call: Call, arguments: Arguments) -> str:
        window = "-".join(f"{minutes // 60:02}:{minutes % 60:02}" for minutes in (hours.start, hours.end))
        return f"the call is {'inside' if is_open(call) else 'outside'} the hours {window} ({name or 'local time'})"

    return Check(lambda call, _: is_open(call) == hours.inside, explain, "circumstances")
