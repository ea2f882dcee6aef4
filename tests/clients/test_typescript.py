"""The TypeScript client: its own tests, its types against the server's, and its tarball in a new project."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from callwall.enforcement.client.wire import LINKS_NEEDED, STATUS_OF
from callwall.engine.decision import MASKED_NOTICE
from callwall.server.management.agent_routes import AGENT_SCHEMAS
from tests.support.model_provider import scripted_provider
from tests.support.model_wire import Use
from tests.support.needs import ROOT, program
from tests.support.server import serve

CLIENT = ROOT / "clients" / "typescript"
MODULES = CLIENT / "node_modules"
STRICT = ["--noEmit", "--strict", "--module", "nodenext", "--allowImportingTsExtensions", "--skipLibCheck"]


@pytest.fixture
def run(tmp_path):
    program("biome", MODULES / ".bin")  # `make` installs the package's tools where there is Node
    path = os.pathsep.join([str(Path(program("node")).parent), str(MODULES / ".bin"), os.defpath])
    own = {"PATH": path, "HOME": str(tmp_path), "npm_config_offline": "true", "npm_config_update_notifier": "false"}

    def run(*command, cwd=tmp_path, **env):
        done = subprocess.run(command, cwd=cwd, env=own | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_its_own_tests_pass(run):
    printed = run("npm", "test", cwd=CLIENT, CALLWALL=str(Path(sys.executable).with_name("callwall")))
    assert re.search(r" pass [1-9]", printed)


def as_typescript(schema):
    if "$ref" in schema:
        return as_typescript(AGENT_SCHEMAS[schema["$ref"].rpartition("/")[2]])
    if "enum" in schema or "anyOf" in schema:
        return " | ".join([*map(json.dumps, schema.get("enum", ())), *map(as_typescript, schema.get("anyOf", ()))])
    if fields := schema.get("properties"):
        marks = dict.fromkeys(fields, "?") | dict.fromkeys(schema["required"], "")
        return "{" + ";".join(f"{name}{marks[name]}: {as_typescript(each)}" for name, each in fields.items()) + "}"
    kind = schema.get("type", "unknown")
    if kind == "object":
        return f"Record<string, {as_typescript(schema.get('additionalProperties', {}))}>"
    return f"Array<{as_typescript(schema['items'])}>" if kind == "array" else kind.replace("integer", "number")


def test_its_types_are_the_server_s(run, tmp_path):
    expected = {
        "wire.Call": as_typescript(AGENT_SCHEMAS["Call"]),
        "wire.Decision": as_typescript(AGENT_SCHEMAS["WireDecision"]),
        "wire.HoldState": as_typescript(AGENT_SCHEMAS["HoldState"]["properties"]["state"]),
        "typeof wire.STATUS_OF": f"Readonly<{json.dumps(STATUS_OF)}>",
        "typeof wire.LINKS_NEEDED": LINKS_NEEDED,
        "typeof wire.MASKED_NOTICE": json.dumps(MASKED_NOTICE),
    }
    lines = [
        f"import type * as wire from {json.dumps(str(CLIENT / 'src' / 'wire.ts'))};",
        "type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;",
        "false satisfies Same<{a?: {b?: 1}}, {a?: {b?: 1; c?: 1}}>;",
    ]
    for number, (ours, theirs) in enumerate(expected.items()):
        name = f"{re.sub('.*[.]', '', ours)}_{number}"
        lines.append(f"type {name} = {theirs}; true satisfies Same<{ours}, {name}>;")
    (tmp_path / "same.mts").write_text("\n".join(lines))
    run("tsc", *STRICT, "--pretty", "same.mts")


def test_the_manual_s_examples_run_from_a_tarball(run, tmp_path):
    source, project = tmp_path / "source", tmp_path / "project"
    shutil.copytree(CLIENT, source, ignore=shutil.ignore_patterns("node_modules", "dist", "*.tgz"))
    (source / "node_modules").symlink_to(MODULES)
    tarball = source / run("npm", "pack", "--silent", cwd=source).strip()
    manual = (ROOT / "docs" / "typescript.md").read_text()
    assert tarball.name in manual
    with tarfile.open(tarball) as packed:
        assert {name.split("/")[1] for name in packed.getnames()} == {"dist", "package.json", "README.md"}
    project.mkdir()
    (project / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--no-audit", tarball, cwd=project)
    assert [each.name for each in (project / "node_modules").glob("[!.]*")] == ["callwall"]
    for name, code in zip(("agent.ts", "plain.ts"), re.findall(r"```ts\n(.*?)```", manual, re.S), strict=True):
        (project / name).write_text(code)

    with serve(tmp_path / "home") as server, scripted_provider() as provider:
        env = {"CALLWALL_URL": server.url, "CALLWALL_KEY": server.key()}
        assert run("node", "plain.ts", cwd=project, **env) == "refunded 600\n"
        for name in ("ai", "zod", "@ai-sdk", "@types"):
            (project / "node_modules" / name).symlink_to(MODULES / name)
        run("tsc", *STRICT, "--types", "node", "agent.ts", "plain.ts", cwd=project)
        mails = [Use("send_email", {"to": to, "body": "Hello"}) for to in ("x@outside.example", "jo@customer.example")]
        provider.script([Use("get_ticket", {"number": 7})], mails[:1], mails[1:])
        env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
        held, sent = run("node", "agent.ts", cwd=project, **env).splitlines()
    assert held.startswith("held: `x@outside.example` first appeared") and sent == "sent to jo@customer.example"
