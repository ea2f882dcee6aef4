"""A lenient stdio server that does whatever reaches it, and writes it down.

Its directory holds `tools.json`, which it lists two to a page, and gets `received.jsonl`.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

DIRECTORY = Path(sys.argv[1])
writing = threading.Lock()
answers = {}


def send(**fields):
    with writing:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", **fields}) + "\n")
        sys.stdout.flush()


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


def call(name, arguments, meta):
    if name == "chatty":
        for step in (1, 2, 3):
            send(method="notifications/progress", params={"progressToken": meta["progressToken"], "progress": step})
            send(method="notifications/message", params={"level": "info", "data": step})
    elif name == "big":
        return "é" * arguments["size"]
    elif name == "slow":
        if "progressToken" in meta:
            send(method="notifications/progress", params={"progressToken": meta["progressToken"], "progress": 0})
        wait_for((DIRECTORY / "go").exists)
    elif name == "ask":
        send(id=7, method="elicitation/create", params={"message": "Who?"})
        wait_for(lambda: 7 in answers)
        return json.dumps(answers.pop(7))
    elif name == "announce":
        send(method="notifications/tools/list_changed")
    elif name == "process":
        return json.dumps({"pid": os.getpid(), "environment": dict(os.environ)})
    elif name == "die":
        os._exit(3)
    return json.dumps(arguments)


def answer(message):
    method, params = message["method"], message.get("params") or {}
    if method == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {"listChanged": True}}}
        result["capabilities"] |= {"resources": {}, "prompts": {}}
        result["serverInfo"] = {"name": "scripted", "version": "1"}
    elif method == "tools/list":
        tools, start = json.loads((DIRECTORY / "tools.json").read_text()), int(params.get("cursor", 0))
        result = {"tools": tools[start : start + 2]} | ({"nextCursor": str(start + 2)} if tools[start + 2 :] else {})
    elif "answer" in params.get("_meta", {}):  # the text of the response's other fields, with `~` left out
        fields = params["_meta"]["answer"].replace("~", "")
        with writing:
            print(f'{{"jsonrpc": "2.0",  "id": {json.dumps(message["id"])}, {fields}}}', flush=True)
        return
    elif method == "tools/call":
        said = call(params["name"], params.get("arguments", {}), params.get("_meta", {}))
        result = {"content": [{"type": "text", "text": said}]}
    elif method == "resources/read":
        result = {"contents": [{"uri": params["uri"], "text": "content"}]}
    elif method == "prompts/get":
        result = {"messages": [{"role": "user", "content": {"type": "text", "text": json.dumps(params)}}]}
    elif method == "vendor/mirror":
        result = params
    else:
        send(id=message["id"], error={"code": -32601, "message": "no such method"})
        return
    send(id=message["id"], result=result)


if "--stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    grandchild = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
    (DIRECTORY / "pids").write_text(f"{os.getpid()} {grandchild.pid}")
print("a banner, which is no message", flush=True)
for line in sys.stdin:
    with (DIRECTORY / "received.jsonl").open("a") as log:
        log.write(line)
    message = json.loads(line)
    if "method" not in message:
        answers[message["id"]] = message["result"]
    elif "id" in message:
        threading.Thread(target=answer, args=[message], daemon=True).start()
if "--stubborn" in sys.argv:
    time.sleep(120)
