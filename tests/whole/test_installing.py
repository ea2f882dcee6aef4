"""Built and installed outside the checkout, with no network: the dependencies are those that run this test."""

import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.needs import ROOT, program

OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir"]


def run(*command, cwd):
    env = {"PATH": str(Path(program("git")).parent), "HOME": str(cwd)}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The project's files as a repository of their own, with what working on the TypeScript client leaves there."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    copy = tmp_path_factory.mktemp("checkout")
    listed = run("git", "-c", "safe.directory=*", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    (package := copy / "clients/typescript/node_modules/ai").mkdir(parents=True)
    (package / "README.md").touch()
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit --message all"):
        run("git", *words.split(), cwd=copy)
    return copy


def wheel_of(checkout, directory):
    """By way of the source archive, so that both are shown to be whole."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, cwd=checkout)
    [wheel], [source] = directory.glob("*.whl"), directory.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as built, tarfile.open(source) as archive:
        assert not [name for name in archive.getnames() if "node_modules" in name]
        sources = {str(file.relative_to(checkout / "src")) for file in (checkout / "src").rglob("*") if file.is_file()}
        assert {name for name in built.namelist() if ".dist-info/" not in name} == sources
    return wheel


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(checkout, tmp_path, origin):
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    # A directory that a .pth file names has its own left unread, so the checkout's editable install stays out.
    libraries = [each for each in sys.path if each.endswith("-packages")]
    (packages / "dependencies.pth").write_text("\n".join(libraries))
    python = tmp_path / "venv/bin/python"
    target = wheel_of(checkout, tmp_path) if origin == "wheel" else f"git+{checkout.as_uri()}"
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", target, cwd=tmp_path)
    assert run(python, "-c", "import callwall; print(callwall.__file__)", cwd=tmp_path).startswith(str(packages))
    assert "Refunds paid: 1" in run(tmp_path / "venv/bin/callwall", "demo", "--exit", cwd=tmp_path)
