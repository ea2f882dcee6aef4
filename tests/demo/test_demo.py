import os
import re
import signal
import subprocess

import pytest

from tests.support.console import Person, text_of
from tests.support.server import CALLWALL, wait_until

# Every name that is looked up and every address that is connected to goes to the file that $WATCH names.
WATCHED = """
import os, sys
record = open(os.environ["WATCH"], "a", buffering=1)
def watch(event, details):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect", "subprocess.Popen"):
        print(details[1][0] if event == "socket.connect" else details[0], file=record)
sys.addaudithook(watch)
from callwall.cli import main
main()
"""


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "temporary").mkdir()
    real = {"CALLWALL_HOME": str(tmp_path / "real"), "CALLWALL_DATABASE_URL": "not a database"}
    yield {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path / "temporary"), **real}
    assert not (tmp_path / "real").exists()
    assert not list((tmp_path / "temporary").iterdir())


def test_the_unattended_tour_pays_once_and_stays_on_loopback(environment, tmp_path):
    watched = tmp_path / "watched.txt"
    done = subprocess.run(
        [CALLWALL[0], "-c", WATCHED, "demo", "--exit"],
        env=environment | {"WATCH": str(watched)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    verdicts = "allow deny audit allow sanitize audit deny deny deny pending_approval allow pending_approval"
    assert re.findall(r"(?m)^  ([a-z_]+) ", done.stdout) == verdicts.split()
    assert re.findall(r"Refunds paid: (\d)", done.stdout) == ["0", "1", "1"]
    assert "`audit@outside.example` first appeared in the result of `crm.get_ticket`" in done.stdout
    assert "Mail has gone to: jo@example.com.\n" in done.stdout
    assert set(watched.read_text().split()) == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("decision", "paid", "ending"), [("approve", "1", signal.SIGINT), ("reject", "0", signal.SIGTERM)]
)
def test_a_person_decides_the_refund_and_a_signal_ends_the_demo(environment, tmp_path, decision, paid, ending):
    output = tmp_path / "output.txt"
    with output.open("w") as file:
        demo = subprocess.Popen([*CALLWALL, "demo"], env=environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        link = wait_until(lambda: re.search(r"(http://127\.0\.0\.1:\d+)/sign-in\S+\n", output.read_text()), 120)
        person = Person(link[1], link[0].strip())
        assert "retry loop" in text_of(person.get("/anomalies"))
        (hold,) = re.findall(r'href="(/approvals/\w+)"', person.get("/approvals").text)
        person.post(f"{hold}/{decision}")
        wait_until(lambda: output.read_text().count("Refunds paid") == 2)
        demo.send_signal(ending)
        assert demo.wait(60) == 0
    finally:
        demo.kill()
    assert re.findall(r"Refunds paid: (\d)", output.read_text()) == ["0", paid]
    assert "Traceback" not in output.read_text()
