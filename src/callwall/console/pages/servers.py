"""MCP servers behind the gateway: their health, users' connections, and the tool definitions that wait for a person."""

import shlex
from typing import Any
from urllib.parse import urlsplit

from callwall.admin.errors import AdminError, Invalid
from callwall.admin.registry import grants, pins, servers
from callwall.admin.registry.connections import AUTH_FIELDS, OPTIONAL_AUTH_FIELDS
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.plurals import counted
from callwall.server.management import probing
from callwall.shared_state.mcp_servers import HIDDEN


@page("/servers", "member")
def list_servers(visit: PageRequest) -> Answer:
    withheld = sorted(pins.list_withheld(visit.actor, escaped=False), key=lambda tool: tool.state == "rejected")
    return visit.show("servers.html", servers=servers.list_servers(visit.actor), withheld=withheld)


@action("/servers/accept", "developer", form_on=list_servers)
@action("/servers/reject", "developer", form_on=list_servers)
def decide_definition(visit: PageRequest) -> Answer:
    if not (visit.typed("tool") and visit.typed("digest")):
        raise Invalid("name the tool, and the definition that you read")
    server, tool, accepts = visit.typed("server"), visit.typed("tool"), visit.request.url.path.endswith("/accept")
    (pins.accept if accepts else pins.reject)(visit.actor, server, tool, visit.typed("digest"))
    left = [each.state for each in pins.list_withheld(visit.actor, server) if each.tool == tool]
    caveats = ["The server now offers yet another definition, which is withheld."] if set(left) - {"rejected"} else []
    state = "is still withheld from agents" if left else "is not withheld now"
    return visit.go("/servers", f"{'Accepted' if accepts else 'Rejected'}. `{server}.{tool}` {state}.", caveats)


@page("/servers/new", "developer")
def new_server_form(visit: PageRequest) -> Answer:
    return visit.show("server.html", server=None, stored={})


@action("/servers/new", "developer", form_on=new_server_form)
def add_server(visit: PageRequest) -> Answer:
    server = servers.add_server(visit.actor, {"name": visit.typed("name"), **_connection(visit)})
    return visit.go(f"/servers/{server.id}", "The server is registered. Check the connection to list its tools.")


@page("/servers/{server_id:str}", "member")
def show_server(visit: PageRequest, server_id: str) -> Answer:
    server = servers.get_server(visit.actor, server_id)
    env = "\n".join(f"{name}={HIDDEN}" for name in server.env_names)
    stored = {"command": shlex.join(server.command or ()), "env": env, "endpoint": server.endpoint}
    people = {
        "connections": grants.list_connections(visit.actor, server.id),
        "callback": grants.callback_url(visit.actor, server.id),
    }
    pinned = pins.list_pinned(visit.actor, server.name)
    return visit.show("server.html", server=server, pinned=pinned, stored=stored, **people)


@action("/servers/{server_id:str}", "developer", form_on=show_server)
def reconnect_server(visit: PageRequest, server_id: str) -> Answer:
    server = servers.update_server(visit.actor, server_id, _connection(visit) | {"version": visit.number("version")})
    return visit.go(f"/servers/{server.id}", "Saved. Check the connection to see that it works.")


@action("/servers/{server_id:str}/switch", "developer", form_on=show_server)
def switch_server(visit: PageRequest, server_id: str) -> Answer:
    server = servers.update_server(visit.actor, server_id, {"enabled": visit.typed("enabled") == "yes"})
    return visit.go(f"/servers/{server.id}")


@action("/servers/{server_id:str}/probe", "developer", form_on=show_server)
def probe_server(visit: PageRequest, server_id: str) -> Answer:
    probe = probing.probe_server(visit.actor, server_id)
    if probe.status == "unknown":
        raise AdminError("connect your own account first: this server is checked in your name")
    if probe.status != "up":
        raise AdminError(f"the server did not answer: {probe.detail}")
    found = f"It answered in {probe.latency_ms:.0f} ms, with {counted(len(probe.tools), 'tool')}."
    withheld = [f"{counted(len(probe.withheld), 'tool is', 'tools are')} withheld."] if probe.withheld else []
    return visit.go(f"/servers/{server_id}", found, withheld)


@action("/servers/{server_id:str}/delete", "developer", form_on=show_server)
def delete_server(visit: PageRequest, server_id: str) -> Answer:
    servers.delete_server(visit.actor, server_id)
    return visit.go("/servers", "The server is removed, with its credentials.")


@page("/servers/{server_id:str}/connect", "member")
def connect_form(visit: PageRequest, server_id: str) -> Answer:
    server = servers.get_server(visit.actor, server_id)
    own = [each for each in grants.list_connections(visit.actor, server.id) if each.user_id == visit.user_id]
    keys = grants.own_keys(visit.actor)
    suggested = [key.id for key in keys if key.id == visit.asked("key") and grants.may_suggest(visit.actor, key)]
    return visit.show("server_connect.html", server=server, own=own[0] if own else None, keys=keys, suggested=suggested)


@action("/servers/{server_id:str}/connect", "member", form_on=connect_form, once=False)
def connect(visit: PageRequest, server_id: str) -> Answer:
    key_ids = visit.form.getall("key", [])
    if visit.typed("step") == "keys":
        grants.allow_keys(visit.actor, server_id, key_ids)
        return visit.go(f"/servers/{server_id}/connect", "Saved.")
    url = grants.begin_connecting(visit.actor, server_id, key_ids, visit.typed("scope"))
    # The console's forms may lead nowhere else, not even by a redirect. A page that moves on by itself may.
    answer = visit.show("server_leaving.html", url=url, host=urlsplit(url).netloc)
    answer.headers["refresh"] = f"0; url={url}"
    return answer


@page("/servers/{server_id:str}/callback", "member", form_on=connect_form)
def come_back(visit: PageRequest, server_id: str) -> Answer:
    answer = {name: text for name in ("state", "code", "iss", "error") if (text := visit.asked(name))}
    if not answer:
        return connect_form(visit, server_id)
    grants.finish_connecting(visit.actor, server_id, answer)
    return visit.go(f"/servers/{server_id}/connect", "Connected.")


@action("/servers/{server_id:str}/disconnect", "member", form_on=show_server)
def disconnect(visit: PageRequest, server_id: str) -> Answer:
    done = grants.disconnect(visit.actor, server_id, visit.typed("user") or visit.user_id)
    caveats = [] if done.revoked else [f"They were not revoked, since {done.detail}. End the access there too."]
    return visit.go(f"/servers/{server_id}", "Disconnected. The tokens are deleted.", caveats)


def _connection(visit: PageRequest) -> dict[str, Any]:
    if visit.typed("transport") == "stdio":
        lines = [line.partition("=") for line in visit.typed("env").split("\n") if line.strip()]
        if not all(equals for _, equals, _ in lines):
            raise Invalid("write each variable as NAME=value, on a line of its own", "env")
        return {"command": visit.typed("command"), "env": {name.strip(): value for name, _, value in lines}}
    mode = visit.typed("auth_mode", "none")
    names = (*AUTH_FIELDS.get(mode, ()), *OPTIONAL_AUTH_FIELDS.get(mode, ()))
    prefix = "user_" if mode == "oauth_user" else ""
    credentials = {name: text for name in names if (text := visit.typed(prefix + name))}
    if mode == "headers":
        lines = [line.partition(":") for line in visit.typed("headers").split("\n") if line.strip()]
        credentials = {name: value for name, _, value in lines}
        if len(credentials) < len(lines) or not all(value.strip() for value in credentials.values()):
            raise Invalid("write each header once, as Name: value, on a line of its own", "headers")
    return {"endpoint": visit.typed("endpoint").strip(), "auth_mode": mode, "auth_json": credentials}
