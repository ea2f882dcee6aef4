"""Gemini's generateContent. Its JSON is protobuf's, so each key has a camelCase and a snake_case spelling."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from callwall.engine.call import MAX_NAME
from callwall.policy.value_paths import PathStep, parse_path
from callwall.relay.dialect import Dialect, Offered, Problem, Reader, Role, ToolCall, hosted_server
from callwall.relay.fields import Json, Uninspectable, count_at, index_at, object_at, objects_at, schema_at, text_at

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    500: "INTERNAL",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
}
_SOURCES = (("groundingMetadata", "googleSearch"), ("urlContextMetadata", "urlContext"))
_CALL_ENDINGS = ("UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MALFORMED_FUNCTION_CALL")


@lru_cache(maxsize=128)
def _snake_case(camel: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), camel)


def spelling(parent: Json, camel: str) -> str:
    """The spelling that `parent` uses."""
    snake = _snake_case(camel)
    if parent.get(snake) is None:
        return camel
    if parent.get(camel) is not None:
        raise Uninspectable(f"both `{camel}` and `{snake}` are given")
    return snake


def repeated(parent: Json, key: str) -> list[Json]:
    """The server takes a lone object for a list of one."""
    if type(parent.get(key)) is dict:
        parent[key] = [parent[key]]
    return objects_at(parent, key)


def cached_tools() -> Offered:
    """Stands for the tools that a cache may hold, which no request shows."""
    return Offered("cachedContent", provider_run=True, aliases=("cached_content",))


def is_call(part: Json) -> bool:
    return part.get(spelling(part, "functionCall")) is not None


def has_hosted_result(part: Json) -> bool:
    return any(part.get(spelling(part, key)) is not None for key in ("codeExecutionResult", "toolResponse"))


class GeminiCall(ToolCall):
    def __init__(self, part: Json, function: Json, home: "_Candidate") -> None:
        super().__init__(text_at(function, "name"), {} if function.get("args") is None else function["args"])
        self.part = {key: value for key, value in part.items() if key not in ("functionCall", "function_call")}
        self.id, self.home = function.get("id"), home
        self.values: dict[tuple[PathStep, ...], list[Any]] = {}  # streamed, each as its pieces
        self.continuing: set[tuple[PathStep, ...]] = set()

    def take(self, piece: Json) -> bool:
        """Adds one of `partialArgs`. False if clients could disagree on what that makes."""
        try:
            path = parse_path(text_at(piece, spelling(piece, "jsonPath"))).steps
        except ValueError as error:
            raise Uninspectable(f"a streamed argument has a bad path: {error}") from None
        given = [piece.get(spelling(piece, key)) for key in ("stringValue", "numberValue", "boolValue")]
        values = [value for value in given if value is not None]
        clear = len(values) < 2 and (path not in self.values or (path in self.continuing and not any(given[1:])))
        if values or "nullValue" in piece or "null_value" in piece:
            self.values.setdefault(path, []).append(values[0] if values else None)
        if piece.get(spelling(piece, "willContinue")):
            self.continuing.add(path)
        else:
            self.continuing.discard(path)
        return clear

    def assemble(self) -> None:
        for path, pieces in self.values.items():
            is_text = all(type(piece) is str for piece in pieces)
            _put(self.arguments, path, "".join(pieces) if is_text else pieces[-1])

    def whole_part(self) -> Json:
        function = {"name": self.name, "args": self.arguments if self.masked is None else self.masked}
        return {**self.part, "functionCall": {**function, "id": self.id} if self.id else function}


def _put(container: Any, path: tuple[PathStep, ...], value: Any) -> None:
    """Sets a value that is not yet there, making the objects and lists on its way."""
    for step, following in zip(path, (*path[1:], ...), strict=False):
        fresh = value if following is ... else [] if type(following) is int else {}
        if type(step) is int and type(container) is list and step <= len(container):
            if step == len(container):
                container.append(fresh)
        elif type(step) is str and type(container) is dict:
            container.setdefault(step, fresh)
        else:
            break
        container = container[step]
        if following is ... and container is value:
            return
    raise Uninspectable("the pieces of a streamed call contradict each other")


class _Candidate:
    def __init__(self) -> None:
        self.unwritten: list[GeminiCall] = []
        self.arriving: GeminiCall | None = None
        self.has_text = False
        self.has_calls = False  # that the client gets


class GeminiReader(Reader[GeminiCall]):
    def __init__(self) -> None:
        super().__init__()
        self._candidates: dict[int, _Candidate] = {}

    def read(self, event: Json, name: bytes | None) -> Role:
        role = Role.OTHER
        finished = False
        for state, candidate in self._states(event):
            for part in objects_at(object_at(candidate, "content"), "parts"):
                if part.get(key := spelling(part, "functionCall")) is not None:
                    self._read_call(state, part, object_at(part, key))
                    role = Role.CALL
                elif text := text_at(part, "text"):
                    self.written += len(text)
                    state.has_text |= not part.get("thought")
                    role = Role.TEXT if role is Role.OTHER else role
                elif has_hosted_result(part):
                    self.hosted["", "toolCall" if "toolResponse" in part else "codeExecution"] = None
            for key, tool in _SOURCES:
                if candidate.get(key):
                    self.hosted["", tool] = None
            if queries := object_at(candidate, "groundingMetadata").get("webSearchQueries"):
                by_prompt = str(event.get("modelVersion")).startswith(("gemini-1", "gemini-2"))  # later, by query
                self.fees["web_searches"] = 1 if by_prompt or type(queries) is not list else len(queries)
            if candidate.get(spelling(candidate, "finishReason")):
                finished = True
                self._set_arriving(state, None)
        self.note_usage(event.get("modelVersion"), event.get("usageMetadata"), final=finished)
        if role is Role.CALL:
            return role
        # The stream is about to end, so calls that wait are better ruled on then.
        return Role.FAILURE if event.get("error") else Role.OTHER if finished else role

    def _states(self, event: Json) -> list[tuple[_Candidate, Json]]:
        found = []
        for position, candidate in enumerate(objects_at(event, "candidates")):
            index = index_at(candidate, "index")
            index = position if index is None else index
            found.append((self._candidates.get(index) or self._candidates.setdefault(index, _Candidate()), candidate))
        return found

    def _read_call(self, state: _Candidate, part: Json, function: Json) -> None:
        pieces = objects_at(function, spelling(function, "partialArgs"))
        call = state.arriving
        if function.get("name"):
            call = self.add(GeminiCall(part, function, state))
            self.irregular |= bool(pieces and call.arguments)
        elif function.get("args") or (pieces and call is None):
            raise Uninspectable("arguments come for a call that has no name")
        if call is not None:
            for piece in pieces:
                self.irregular |= not call.take(piece)
        self.written += len(str(function))
        self._set_arriving(state, call if function.get(spelling(function, "willContinue")) else None)

    def _set_arriving(self, state: _Candidate, call: GeminiCall | None) -> None:
        self.open += (call is not None) - (state.arriving is not None)
        state.arriving = call

    def complete(self, calls: Sequence[GeminiCall]) -> None:
        for call in calls:
            self.irregular |= bool(call.values and call.arguments)
            call.assemble()
            self._set_arriving(call.home, None)

    def arrange(self, calls: Sequence[GeminiCall]) -> None:
        for call in calls:
            call.home.unwritten.append(call)
        for call in self.calls:
            call.home.has_calls |= call.notice is None

    def rewrite(self, event: Json, role: Role | GeminiCall) -> list[Json] | None:
        changed = False
        worth_sending = False
        for state, candidate in self._states(event):
            parts = objects_at(object_at(candidate, "content"), "parts")
            calls = list(map(is_call, parts))
            if any(calls):
                changed = True
                first = calls.index(True)
                rest = [part for part in parts[first:] if not is_call(part)]
                parts[first:] = _parts(state) + rest
                candidate.pop("logprobsResult", None)
                if not parts:
                    del candidate["content"]
            ending = spelling(candidate, "finishReason")
            if candidate.get(ending) in _CALL_ENDINGS and not state.has_calls:
                changed = True
                candidate[ending] = "STOP"
                candidate.pop("finishMessage", None)
            worth_sending |= bool(parts or candidate.get(ending))
        if not changed:
            return None
        return [event] if worth_sending else []


def _parts(state: _Candidate) -> list[Json]:
    """All of a candidate's calls, whole, where the first of them stood."""
    calls, state.unwritten = state.unwritten, []
    notices = [told for call in calls if (told := call.notice or call.remark)]
    text = [{"text": "\n\n".join(["", *notices] if state.has_text else notices)}] if notices else []
    kept = [call.whole_part() for call in calls if call.notice is None]
    # Only the first of parallel calls is signed, and the provider wants the signature back on the first.
    if calls and (signature := calls[0].part.get(key := spelling(calls[0].part, "thoughtSignature"))):
        (kept or text)[0].setdefault(key, signature)
    return text + kept


class Gemini(Dialect):
    reader = GeminiReader
    prices = ("google", "default")
    json_formats = (("generationConfig", "responseMimeType"), ("generation_config", "response_mime_type"))
    output_limits = ("maxOutputTokens", "max_output_tokens")
    keep_alive = b"\n\n"  # the SDK would try to parse a comment
    array_streams = True

    def offered(self, request: Json) -> list[Offered]:
        found = [offer for tool in repeated(request, "tools") for key in tool for offer in _offers(tool, key)]
        if request.get(spelling(request, "cachedContent")):
            found.append(cached_tools())
        return found

    def tidy(self, request: Json, removed: Sequence[Offered], names: set[str], emptied: set[int]) -> None:
        tools = objects_at(request, "tools")
        for tool in tools:
            for key in [key for key in tool if tool[key] == []]:
                del tool[key]
        tools[:] = filter(None, tools)
        settings = object_at(request, spelling(request, "toolConfig"))
        calling_key = spelling(settings, "functionCallingConfig")
        calling = object_at(settings, calling_key)
        key = spelling(calling, "allowedFunctionNames")
        if type(allowed := calling.get(key)) is list and allowed:
            calling[key] = [name for name in allowed if type(name) is str and name not in names]
            if not calling[key]:
                settings[calling_key] = {"mode": "NONE"}
        if not any(spelling(tool, "functionDeclarations") in tool for tool in tools):
            settings.pop(calling_key, None)
        if not tools:
            request.pop("tools", None)
            request.pop(spelling(request, "toolConfig"), None)

    def output_limit(self, request: Json) -> tuple[int, int]:
        settings = object_at(request, spelling(request, "generationConfig"))
        return count_at(settings, *self.output_limits), count_at(settings, spelling(settings, "candidateCount")) or 1

    def limit_output(self, request: Json, tokens: int) -> None:
        key = spelling(request, "generationConfig")
        settings = {name: value for name, value in object_at(request, key).items() if name not in self.output_limits}
        request[key] = {**settings, "maxOutputTokens": tokens}

    def stored_context(self, request: Json) -> str | None:
        return text_at(request, spelling(request, "cachedContent")) or None

    def error(self, problem: Problem) -> Json:
        status = _STATUSES.get(problem.status, "FAILED_PRECONDITION")
        reason = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": problem.code, "domain": "callwall"}
        return {"error": {**problem.as_json(), "status": status, "details": [reason]}}

    def error_event(self, problem: Problem) -> Json:
        # In a stream the SDKs raise only if `code` is an HTTP status.
        return {"error": {**self.error(problem)["error"], "code": problem.status}}


def _offers(tool: Json, key: str) -> list[Offered]:
    if tool[key] is None:
        return []
    if len(key) > MAX_NAME:
        raise Uninspectable(f"a tool's name is over the limit of {MAX_NAME} characters")
    first, *words = key.split("_")
    name = first + "".join(word.capitalize() for word in words)
    if name == "functionDeclarations":
        declared = repeated(tool, key)
        return [Offered(text_at(entry, "name"), _schema(entry), declared, entry) for entry in declared]
    if name == "mcpServers":
        servers = repeated(tool, key)
        return [offer for one in servers for offer in hosted_server(text_at(one, "name"), None, servers, one)]
    return [Offered(name, None, tool, key, name != "computerUse", (_snake_case(name),))]


def _schema(declaration: Json) -> Json | None:
    given = schema_at(declaration, spelling(declaration, "parametersJsonSchema"))
    return given or _json_schema(declaration.get("parameters"))


def _json_schema(schema: Any) -> Json | None:
    """Google's own schemas have their types in capitals."""
    if type(schema) is not dict:
        return None
    converted = {}
    for key, value in schema.items():
        if key == "type" and type(value) is str:
            value = value.lower()
        elif key == "items":
            value = _json_schema(value) or {}
        elif key in ("properties", "defs", "$defs") and type(value) is dict:
            value = {name: _json_schema(member) or {} for name, member in value.items()}
        elif key in ("anyOf", "any_of") and type(value) is list:
            key, value = "anyOf", [_json_schema(member) or {} for member in value]
        converted[key] = value
    return converted
