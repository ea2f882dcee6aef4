"""Runs the real Codex, Gemini CLI, Copilot CLI and opencode as claude_code.py runs Claude Code.

Each has a scratch home and project, an empty environment, and a network namespace with only loopback. Where the
scratch `root` has an `etc`, that stands for the system's. Script only harmless commands: they really run.
"""

import json
import pickle
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

from callwall.hooks.doctor import codex_hook_hash
from callwall.hooks.installing import EVENTS, find_hook
from callwall.settings_files import SettingsEdit
from tests.support import model_wire
from tests.support.claude_code import MADE_UP_KEY, ClaudeCode, enter_namespace
from tests.support.loopback import QuietHandler
from tests.support.needs import ROOT, program

URL = "http://127.0.0.1:8080"  # in the namespace
_CODEX = f"""model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "{URL}/v1"
wire_api = "responses"
"""
_GEMINI = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
_PROVIDER = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{URL}/v1"}, "models": {"scripted": {}}}
# The API that each speaks, its words, its variables, and its settings in the home.
AGENTS = {
    "claude-code": (
        "anthropic",
        f"--print go --model {model_wire.MODELS['anthropic']} --permission-mode default --allowedTools Bash",
        {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": MADE_UP_KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        {},
    ),
    "codex": ("responses", "exec --skip-git-repo-check -s danger-full-access go", {}, {".codex/config.toml": _CODEX}),
    "gemini": (
        "gemini",
        f"--yolo -m {model_wire.MODELS['gemini']} -p go",
        {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": MADE_UP_KEY, "GEMINI_CLI_NO_RELAUNCH": "true"},
        {".gemini/settings.json": json.dumps(_GEMINI)},
    ),
    "copilot": (
        "chat",
        "--allow-all-tools -p go",
        {"COPILOT_OFFLINE": "true", "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1", "COPILOT_MODEL": "gpt-4o"},
        {},
    ),
    "opencode": (
        "chat",
        "run -m scripted/scripted go",
        {f"OPENCODE_DISABLE_{name}": "1" for name in ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS")}
        | {"npm_config_offline": "true"},
        {".config/opencode/opencode.json": json.dumps({"provider": {"scripted": _PROVIDER}})},
    ),
}


class CodingAgent(ClaudeCode):
    def __init__(self, directory, name):
        super().__init__(directory)
        self.name, self.root = name, self.directory / "root"
        self.wrapper = []  # the words before the agent's own
        if name != "claude-code":
            self.binary = program(name, ROOT / ".tools" / "npm" / "node_modules" / ".bin")
            self.env["PATH"] = f"{Path(program('node')).parent}:{self.env['PATH']}"
        for path, text in AGENTS[name][3].items():
            self.write(self.home / path, text)

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def trust_codex_hooks(self):
        hooks, config = (SettingsEdit.open(self.home / ".codex" / name) for name in ("hooks.json", "config.toml"))
        names = dict(zip(EVENTS["codex"], ("pre_tool_use", "post_tool_use", "user_prompt_submit"), strict=True))
        hashes = {name: codex_hook_hash(find_hook(hooks, "codex", event), event) for event, name in names.items()}
        config.settings["hooks"] = {"state": {f"{hooks.path}:{at}:0:0": {"trusted_hash": hashes[at]} for at in hashes}}
        config.save()

    def doctor(self):
        command = [sys.executable, "-m", "callwall", "doctor", self.name, "--json", "--root", self.root]
        env = {**self.env, "CALLWALL_HOME": str(self.state)}
        return json.loads(subprocess.run(command, env=env, cwd=self.project, capture_output=True).stdout)

    def run(self, *replies, words=()):
        """Gives all that reached the model, as text."""
        inside = [sys.executable, "-c", "from tests.support.coding_agents import inside; inside()"]
        # With their own process ids too, so that whatever an agent starts ends with it.
        isolate = [*self.isolate, "--pid", "--kill-child", "--mount-proc"]
        job = pickle.dumps((self, replies, words))
        done = subprocess.run([*isolate, *inside], input=job, env=self.env, cwd=ROOT, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def made(self):
        return sorted(path.name for path in self.project.glob("*.made"))


def inside():
    """The namespace's first process."""
    session, replies, more_words = pickle.load(sys.stdin.buffer)
    enter_namespace(session)
    if (session.root / "etc").exists():
        certificates = "etc/ssl/certs/ca-certificates.crt"  # Copilot does not start without any
        session.write(session.root / certificates, Path("/", certificates).read_text())
        subprocess.run(["mount", "--bind", session.root / "etc", "/etc"], check=True)
    (api, words, variables, _), bodies, turns = AGENTS[session.name], [], []

    class Provider(QuietHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            bodies.append(body)
            request, script = json.loads(body), ["ok"]
            if '"tools"' in body and request.get("tools", True) and "count" not in self.path:
                script = replies[len(turns)] if len(turns) < len(replies) else ["Done."]
                turns.append(script)
            streams = request.get("stream") or "streamGenerate" in self.path
            reply = (model_wire.streamed if streams else model_wire.whole)(api, *script, turn=len(bodies))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", 8080), Provider).serve_forever, daemon=True).start()
    done = subprocess.run(
        [*session.wrapper, session.binary, *words.split(), *more_words],
        env={**session.env, **variables},
        cwd=session.project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=200,
    )
    assert len(turns) > len(replies), (done.stdout + done.stderr).decode()[-3000:]
    print(*bodies, sep="\n")
