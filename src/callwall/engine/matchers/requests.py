"""`request`: an HTTP request's host, method and path. What goes through a connection that is not opened is unknown."""

from callwall.engine.call import Call
from callwall.engine.matchers.check import Check, Fact
from callwall.policy.model import Requests
from callwall.readers.arguments import Arguments
from callwall.readers.hosts import read_destination
from callwall.readers.http_requests import RequestPattern, methods_of, paths_of

_UNSEEN = "the requests in this connection cannot be seen. They must go through a proxy that opens TLS for this host"
_DISPUTED = "servers differ on what this request asks for. Write its path plainly, and do not override its method"


def compile_request(request: Requests, *, fires_on_doubt: bool) -> Check:
    pattern = RequestPattern(request.host, request.method, request.path)
    when_unseen = None if request.method or request.path or fires_on_doubt else True

    def host_fact(call: Call, arguments: Arguments) -> Fact:
        destination = arguments.read(read_destination, call.destination)
        assert destination is not None  # a call without one is denied before any rule is tried
        return pattern.host_fact(destination, call.addresses)

    def fact(call: Call, arguments: Arguments) -> Fact:
        if (host := host_fact(call, arguments)) is False:
            return False
        if not call.method:
            return when_unseen and host
        methods = methods_of(call.method, call.destination or "")
        return pattern.request_fact(methods, arguments.read(paths_of, call.destination)) and host

    def explain(call: Call, arguments: Arguments) -> str:
        if (host := host_fact(call, arguments)) is not True:
            return "it is for other hosts" if host is False else "it may be for this host"
        if fact(call, arguments) is False:
            return "it is for other methods or paths"
        return _DISPUTED if call.method else _UNSEEN

    def doubt(call: Call, arguments: Arguments) -> str | None:
        return explain(call, arguments) if host_fact(call, arguments) else None

    def permitting(call: Call, arguments: Arguments) -> Fact:
        return bool(fact(call, arguments))

    return Check(fact if fires_on_doubt else permitting, explain, "circumstances", doubt=doubt)
