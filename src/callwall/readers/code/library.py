"""What the functions of Python, Node, Deno, Bun and their common libraries do. Adding one is adding its name here.

`str.NAME` is a method of text, of a path, or of a value that is not known. A function that is not listed does nothing
that can be seen, and its result is unknown.
"""

from collections.abc import Callable

from callwall.readers.code import actions, computing, path_functions
from callwall.readers.code.actions import Action, path_action, transfer
from callwall.readers.code.invocation import Invocation, spread
from callwall.readers.code.run import Run
from callwall.readers.code.values import (
    DOWNLOAD,
    Many,
    Ref,
    Value,
    combinations,
    either,
    element,
    is_secret_variable,
    options,
    single,
    size_of,
    text,
    variants,
)
from callwall.readers.marks import HOME, NAME, SPLIT, TEMPORARY, UNKNOWN, is_unknown

_VERBS = "{get,post,put,patch,delete,head,options,request,stream}"
_SHOWING = ("print", "pprint", "console", "text", "isinstance", "type", "repr", "dir", "hasattr", "help", "inspect")
_OTHER_NAMES = spread({
    "posix nt": "os",
    "posixpath ntpath": "os.path",
    "os.{environ,environb} process.env dotenv.result.parsed Bun.env Deno.env import.meta.env": "environ",
    "os.getenv": "environ.get",
    "pathlib.{PurePath,PosixPath,PurePosixPath,WindowsPath}": "pathlib.Path",
    "fs/promises fs.promises fs-extra graceful-fs": "fs",
    "path.posix path/posix": "path",
    "https": "http",
    "httpx": "requests",
    "node-fetch undici.{fetch,request} got ky": "fetch",
    "ws ws.WebSocket websockets.connect websocket.create_connection": "WebSocket",
    "bun": "Bun",
    "Bun.$ zx.$ execa.$": "$",
    "builtins __builtins__ global window self": "globalThis",
    "process.mainModule.require module.require process.getBuiltinModule": "require",
})  # fmt: skip
CONSTANTS: dict[str, Callable[[Run], Value]] = spread({
    "environ.{HOME,USERPROFILE}": lambda run: HOME,
    "environ.{TMPDIR,TEMP,TMP}": lambda run: TEMPORARY,
    "environ.PWD __dirname import.meta.dirname": lambda run: either(run.base.directories),
    "environ.{USER,LOGNAME,USERNAME,PORT} process.pid": lambda run: NAME,
    "os.sep os.path.sep path.sep": lambda run: "/",
    "os.curdir": lambda run: ".",
    "os.pardir": lambda run: "..",
    "os.devnull": lambda run: "/dev/null",
    "sys.executable": lambda run: "python3",
    "process.execPath": lambda run: "node",
    "sys.argv process.argv": lambda run: [
        NAME, *(Many(word.replace(SPLIT, UNKNOWN)) if SPLIT in word else word for word in run.base.arguments)
    ],
    "undefined": lambda run: None,
})  # fmt: skip
_ACTIONS: dict[str, Action] = spread({
    "open io.{open,FileIO} os.open codecs.open gzip.open bz2.open lzma.open tarfile.open zipfile.ZipFile str.open "
    "fs.open aiofiles.open": actions.open_file,
    "str.{read_text,read_bytes} linecache.{getline,getlines} fileinput.input "
    "pandas.{read_csv,read_json,read_table,read_excel,read_parquet} numpy.{load,loadtxt} "
    "fs.{readFile,createReadStream,readJson,readJSON} Deno.{readFile,readTextFile} Bun.file": path_action("read"),
    "process.loadEnvFile runpy.run_path": path_action("load"),
    "dotenv.{load_dotenv,dotenv_values,config}": actions.load_settings,
    "sqlite3.connect duckdb.connect": actions.open_database,
    "str.{write_text,write_bytes} numpy.{save,savetxt} fs.{writeFile,createWriteStream,outputFile,writeJson} "
    "Deno.{writeFile,writeTextFile} Bun.write": path_action("write"),
    "str.{touch,mkdir,chmod} os.{mkdir,makedirs,chmod,chown,mkfifo} fs.{appendFile,mkdir,chmod,chown,ensureDir} "
    "Deno.mkdir": path_action("write", loss="keep"),
    "os.truncate fs.truncate": path_action("write", loss="empty"),
    "str.{to_csv,to_excel,to_parquet,savefig}": path_action("write", 1),
    "shutil.unpack_archive str.extractall file.extractall": lambda call: actions.use(
        call, call.get(int(call.name != "file.extractall"), "path", "extract_dir", default="."), "write"
    ),
    "os.{remove,unlink,rmdir,removedirs} str.{unlink,rmdir} fs.{unlink,rm,rmdir} Deno.remove": path_action("delete"),
    "shutil.rmtree fs.{remove,emptyDir} rimraf rimraf.{sync,rimraf}": path_action("delete", swept=True),
    "shutil.{copy,copy2,copyfile} fs.{copyFile,cp} Deno.copyFile": transfer("read"),
    "shutil.copytree fs.copy": transfer("read", swept=True),
    "shutil.make_archive": lambda call: actions.use(call, call.get(2, "root_dir", default="."), "read", swept=True),
    "os.{rename,renames,replace} shutil.move str.rename fs.{rename,move} Deno.rename": transfer("delete", swept=True),
    "os.{symlink,link} str.{symlink_to,hardlink_to} fs.{symlink,link}": actions.link,
    "os.chdir contextlib.chdir process.chdir Deno.chdir": actions.change_directory,
    "os.{system,popen} subprocess.{getoutput,getstatusoutput} asyncio.create_subprocess_shell pexpect.{run,spawn} "
    "child_process.exec shelljs.exec execa.execaCommand": actions.run_script,
    "subprocess.{run,call,check_call,check_output,Popen} pty.spawn": actions.run_process,
    "child_process.{spawn,execFile} Bun.spawn Deno.Command execa execa.execa": actions.run_program,
    "os.exec{l,le,lp,lpe,v,ve,vp,vpe} os.spawn{l,le,lp,lpe,v,ve,vp,vpe} os.{posix_spawn,posix_spawnp} "
    "asyncio.create_subprocess_exec": actions.run_words,
    "$": actions.run_template,
    "eval exec Function function.constructor "
    "vm.{runInThisContext,runInNewContext,runInContext,Script}": actions.evaluate,
    "require import __import__ importlib.import_module": actions.load,
    f"requests.{_VERBS} session.{_VERBS} axios axios.{_VERBS} fetch fetch.{_VERBS} http.{{get,request}} WebSocket "
    "Request urllib.request.{urlopen,urlretrieve,Request} urllib3.request webbrowser.open": actions.request,
    "socket.{connect,connect_ex,create_connection} http.client.{HTTPConnection,HTTPSConnection} "
    "ftplib.{FTP,FTP_TLS} smtplib.{SMTP,SMTP_SSL} asyncio.open_connection telnetlib.Telnet paramiko.Transport "
    "pysftp.Connection net.{connect,createConnection} tls.connect Deno.{connect,connectTls} Bun.connect": (
        actions.connect
    ),
    "socket.sendto datagram.send": actions.send_datagram,
    "os.dup2": actions.hand_over,
    "str.{execute,executemany,executescript,query,exec,prepare,run,$executeRawUnsafe,$queryRawUnsafe} "
    "pandas.{read_sql,read_sql_query} duckdb.{sql,execute} "
    "scratch.{execute,executemany,executescript,sql}": actions.query,
})  # fmt: skip
_FUNCTIONS: dict[str, Action] = computing.FUNCTIONS | path_functions.FUNCTIONS
_FUNCTIONS |= spread({
    "environ.get": lambda call: _FUNCTIONS["getattr"](
        Invocation(call.run, call.name, [Ref("environ"), *call.given], call.keywords)
    ),
    "requests.{Session,session,Client,AsyncClient} aiohttp.ClientSession urllib3.PoolManager axios.create": (
        lambda call: Ref("session", (call.text(None, "base_url", "baseURL"),))
    ),
    "socket.socket net.Socket str.wrap_socket paramiko.SSHClient": lambda call: Ref("socket"),
    "dgram.createSocket": lambda call: Ref("datagram"),
    "scratch.cursor": lambda call: Ref("scratch"),
    "socket.fileno": lambda call: Ref("socket.descriptor"),
    "module.createRequire": lambda call: Ref("require"),
    "URL": lambda call: call.text(0) if "://" in call.text(0) else f"{call.text(1)}/{call.text(0)}",
})  # fmt: skip
LIBRARIES = frozenset(name.rpartition(".")[0] for name in _ACTIONS) - {"", "str", "file", "scratch"} | {
    "tools",
    "globalThis",
}


def usual_name(name: str) -> str:
    name = name.removeprefix("node:").removeprefix("globalThis.").removeprefix("sys.modules.").removesuffix(".default")
    return _OTHER_NAMES.get(name) or (name if name.startswith("tools.") else name.removesuffix("Sync") or name)


def is_listed(name: str) -> bool:
    return name in _ACTIONS or name in _FUNCTIONS or name in CONSTANTS or name in LIBRARIES or name in _OTHER_NAMES


def acts(name: str) -> bool:
    """Whether calling it may do something. A member of an unknown value is more likely data."""
    listed = name in _ACTIONS and not name.startswith("str.")
    return listed or name in ("method", "partial") or name.startswith("tools.") or is_unknown(name)


def perform(call: Invocation) -> Value:
    run, name = call.run, call.name
    if name == "str.replace" and len(call.given) == 2 and call.in_python:
        name = "str.rename"  # of a path; that of text takes two arguments
    if name.endswith(".constructor") and not call.in_python:
        name = "Function"
    action = actions.call_tool if name.startswith("tools.") and not is_unknown(name) else _ACTIONS.get(name)
    if action:
        forms = variants([call.given, call.keywords], run.budget)
        result = either([_act(action, Invocation(run, call.name, *form), len(forms) > 1) for form in forms])
        _hand_on(call, DOWNLOAD if result is DOWNLOAD else UNKNOWN)
        return result
    if name in _FUNCTIONS and (call.given or not name.startswith(("str.", "list.", "dict."))):
        return either([_compute(call, list(given)) for given in combinations(map(options, call.given))])
    return _hand_on(call, DOWNLOAD if name == DOWNLOAD.name else UNKNOWN)


def _act(action: Action, call: Invocation, uncertain: bool) -> Value:
    if not uncertain:
        return action(call)
    with call.run.branch():
        return action(call)


def _compute(call: Invocation, given: list[Value]) -> Value:
    if call.name in ("dict", "json.dumps", "JSON.stringify") and given[:1] == [Ref("environ")] and not call.keywords:
        return given[0]
    kind = {"list": list, "dict": dict}.get(call.name.partition(".")[0]) if "." in call.name else None
    if kind and not isinstance(given[0], kind):
        return UNKNOWN
    call.run.budget.spend(1, size_of(given))
    result = _FUNCTIONS[call.name](Invocation(call.run, call.name, given, call.keywords))
    return DOWNLOAD if result == UNKNOWN and any(each is DOWNLOAD for each in given) else result


def _hand_on(call: Invocation, passed: Value) -> Value:
    """Code that is not followed may call what it is given, change it, and give back any part of it."""
    results = [passed]
    if call.name.partition(".")[0] in _SHOWING:
        if call.name.startswith(("print", "pprint", "console", "text")) and any(map(_is_credential, call.given)):
            call.run.base.risk("shows_credentials", "printing the environment, or a secret in it")
        return passed
    for each in _leaves([*call.given, *call.keywords.values()], call.run):
        if call.run.can_call(each):
            results.append(call.run.call_back(each, passed))
        elif each is DOWNLOAD:
            results[0] = DOWNLOAD
        elif isinstance(each, Ref) and (each.name in ("tools", "globalThis") or each.name.endswith(".prototype")):
            call.run.base.doubt(f"what becomes of `{each.name}` cannot be followed", "call each function by its name")
        elif isinstance(each, Ref) and each.name in LIBRARIES and call.name.startswith(("Object.", "Proxy", "vars")):
            results.append(Ref(f"{each.name}.{UNKNOWN}"))
        elif isinstance(each, dict) and call.name.startswith(("Object.def", "Object.set", "Reflect.", "setattr")):
            call.run.put(each, UNKNOWN, UNKNOWN)
        elif isinstance(each, list) and ".prototype." in call.name:
            each[:] = [Many(either([element(each), UNKNOWN]))]
    return either(result for result in results if result is not None and (text(result) != NAME))


def _is_credential(value: Value) -> bool:
    names = (each.name for each in options(value) if isinstance(each, Ref))
    return any(name == "environ" or (name.startswith("environ.") and is_secret_variable(name[8:])) for name in names)


def _leaves(values: list[Value], run: Run) -> list[Value]:
    """The values, and all that they hold. An object's own methods are not called by handing it on."""
    found, seen = [], set[int]()
    while values:
        layer = [each for value in values if not isinstance(value, str) for each in options(single(value))]
        layer = list({id(each): each for each in layer if id(each) not in seen}.values())
        run.budget.spend(sum(len(each) for each in layer if isinstance(each, list | dict)) // 2)
        found += layer
        seen.update(map(id, layer))
        values = [part for each in layer if isinstance(each, list) for part in each]
        values += [part for each in layer if isinstance(each, dict) for part in each.values() if isinstance(part, Ref)]
    return found
