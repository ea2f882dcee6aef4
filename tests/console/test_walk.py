"""The console in a real browser."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from callwall.admin import approvals
from callwall.admin.actor import local_admin
from callwall.admin.policies import policies
from callwall.admin.registry import servers
from callwall.console.app import console_routes
from callwall.console.routing import ROUTES
from tests.mcp.wires import Scripted
from tests.support.console import REFUNDS, UNUSUAL_RULES, Workspace, filled

PHONE = {"width": 360, "height": 700}
# The machine's own font, and one far wider than any real one.
FONTS = ["", "font-family: monospace !important; letter-spacing: .3em !important"]
WIDTH_IN_FONT = """font => {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(`* { ${font} }`);
    document.adoptedStyleSheets = [sheet];
    const width = document.documentElement.scrollWidth;
    document.adoptedStyleSheets = [];
    return width;
}"""


def tab_to(page, control):
    """Reaches the control with the Tab key alone."""
    control.wait_for(state="attached")
    page.wait_for_load_state()
    for _ in range(120):
        # Found anew each time, since a live part of the page may be drawn again.
        if control.and_(page.locator(":focus")).count():
            return
        page.keyboard.press("Tab")
    pytest.fail(f"the keyboard cannot reach {control}")


def press(page, control, key="Enter"):
    tab_to(page, control)
    page.keyboard.press(key)


def follow(page, name):
    with page.expect_navigation():
        press(page, page.get_by_role("link", name=name).first)


def submit(page, name):
    with page.expect_navigation():
        press(page, page.get_by_role("button", name=name, exact=True))


def type_into(page, label, text):
    press(page, page.get_by_label(label, exact=True).last, "Control+a")
    page.keyboard.type(text)


def type_row(page, *texts):
    for text in texts:
        page.keyboard.type(text)
        page.keyboard.press("Tab")


def test_from_sign_in_to_revert_by_keyboard(page, workspace):
    workspace.policy(REFUNDS)
    call = workspace.agent()
    assert call("shell", {"command": "rm -rf build"})["verdict"] == "audit"

    follow(page, "Policies")
    follow(page, "main")
    follow(page, "New rule")
    type_into(page, "Name", "No wiping")
    type_into(page, "Tool", "shell")
    press(page, page.get_by_role("button", name="Add a condition"))
    expect(page.locator("#paths option").first).to_have_attribute("value", "arguments.command")
    type_row(page, "arguments.command", "runs", "rm -r")
    expect(page.locator("#sentence")).to_have_text("Deny calls to shell when arguments.command runs rm -r.")
    expect(page.locator("#simulation")).to_contain_text("1 of the last 1 call would be decided differently")
    submit(page, "Save rule")

    follow(page, "Test")
    type_into(page, "Call, as JSON", '{"tool": "shell", "arguments": {"command": "sudo rm -fr x"}}')
    page.keyboard.press("Control+Enter")
    expect(page.locator("#decision")).to_contain_text(re.compile(r"Denied\s+by No wiping"))
    expect(page.get_by_role("listitem").filter(has_text="Large refunds")).to_contain_text("passed over")

    follow(page, "Events")
    assert call("shell", {"command": "rm -rf build"})["verdict"] == "deny"
    expect(page.get_by_role("row").nth(1)).to_contain_text(re.compile(r"Denied\s+shell[\s\S]*No wiping"))

    refund = {"amount": 900}
    assert call("refund", refund)["verdict"] == "pending_approval"
    follow(page, "Approvals")
    follow(page, "refund")
    type_into(page, "Note for the agent and the log (optional)", "Checked\n")
    assert approvals.count_pending(workspace.admin) == 1
    submit(page, "Approve")
    expect(page.get_by_role("status")).to_contain_text("Approved by")
    assert [call("refund", refund)["verdict"] for _ in range(2)] == ["allow", "pending_approval"]

    follow(page, "Policies")
    follow(page, "main")
    follow(page, "History")
    expect(page.locator("ins").filter(has_text="No wiping")).to_be_visible()
    follow(page, "v1")
    press(page, page.get_by_role("button", name="Revert to version 1"))
    with page.expect_navigation():
        press(page, page.get_by_role("dialog").get_by_role("button", name="Revert to version 1"))
    expect(page.get_by_role("status")).to_contain_text("version 1 are back")
    assert call("shell", {"command": "rm -rf build"})["verdict"] == "audit"


def test_the_editor_hides_what_cannot_fire_and_marks_what_is_wrong(page, workspace):
    policy = workspace.policy()
    page.goto(f"/policies/{policy.id}/rules/new")
    stage = page.get_by_label("Stage")
    stage.select_option("egress")
    expect(page.get_by_label("Denied destinations")).to_be_visible()
    page.get_by_role("radio", name="Hold").check()
    offered = stage.locator("option:not([hidden])").evaluate_all("options => options.map(option => option.value)")
    assert offered == ["call", "all", "inbound", "mcp", "egress"]
    stage.select_option("call")
    expect(page.get_by_label("Denied destinations")).to_be_hidden()
    expect(page.get_by_label("What to mask").or_(page.get_by_label("Patterns of your own"))).to_be_hidden()

    expect(page.locator("#reading")).to_contain_text("it stops every call")
    page.get_by_role("button", name="Save rule").click()
    page.get_by_role("button", name="Cancel").click()
    for row in (("a", "", "1"), ("b", "is over", "<b>lots</b>")):
        page.get_by_role("button", name="Add a condition").click()
        type_row(page, *row)
    expect(page.locator(".condition .fault")).to_have_text(["", re.compile("Must be a number, not the text <b>lots")])
    page.get_by_role("button", name="Remove this row").last.click()
    expect(page.locator("#sentence")).to_contain_text("when arguments.a is 1.")
    assert not workspace.rules(policy)


def test_saving_an_untouched_form_changes_nothing(page, workspace):
    guards = {
        "ssrf": {"allow": ["localhost:3000"]},
        "injection": False,
        "dlp": {"presets": ["pii"], "except_tools": "a"},
    }
    settings = {"allowed_tools": {"bot": ["a,b", "c"], "mute": []}, "guards": guards, "hold_wait_seconds": 12345.678}
    policy = workspace.policy(*UNUSUAL_RULES, **settings, tests=[{"tool": "a", "expect": "deny"}])
    for path in (*(f"rules/{saved.id}" for saved in policy.rules), "settings"):
        page.goto(f"/policies/{policy.id}/{path}")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("status")).to_contain_text("Saved")
    assert policies.get_policy(workspace.admin, policy.id).document == policy.document


def test_rules_move_by_key_and_by_drag(page, workspace):
    policy = workspace.policy(*({"label": name, "tool": name, "verdict": "deny"} for name in "abc"))
    page.goto(f"/policies/{policy.id}")
    page.get_by_role("button", name="Move up: c").focus()
    for order in ("acb", "cab"):
        expect(page.get_by_role("button", name="Move up: c")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#order .plain")).to_have_text(list(order))
    page.wait_for_load_state()
    page.locator("[draggable]").first.drag_to(page.locator("#order tbody tr").last)
    expect(page.locator("#order .plain")).to_have_text(list("abc"))


def test_a_rule_is_made_from_a_call_and_from_a_finding(page, workspace):
    clause = {"path": "$.command", "op": "regex", "value": "rm -rf"}
    policy = workspace.policy({"label": "Loose", "tool": "sh", "args_match": {"clauses": [clause]}, "verdict": "deny"})
    call, push = workspace.agent(), {"command": "git push --force"}
    page.goto(f"/events/{call('sh', push)['event_id']}")
    page.get_by_role("link", name="Make a rule from this call").click()
    expect(page.locator("#trial")).to_contain_text("Denied")
    page.get_by_role("button", name="Save rule").click()
    page.get_by_role("button", name="Open that rule in the editor").click()
    page.get_by_role("button", name="Save rule").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert call("sh", push)["verdict"] == call("sh", {"command": "rm -fr x"})["verdict"] == "deny"
    assert any(rule.conditions for rule in workspace.rules(policy))


def test_a_file_fills_the_import_unless_it_is_not_utf8(page, workspace):
    policy, text = workspace.policy(), "- {label: Café, tool: a, verdict: deny}\r\n"
    page.goto(f"/policies/{policy.id}/transfer")
    for encoding, shown in (("latin-1", "is not UTF-8"), ("utf-8-sig", "no calls to try it on")):
        file = {"name": "rules.yaml", "mimeType": "text/yaml", "buffer": text.encode(encoding)}
        page.get_by_label("Fill it from a file").set_input_files(file)
        expect(page.locator("main")).to_contain_text(shown)
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_role("link", name="Café")).to_be_visible()


def test_on_a_phone_every_page_fits_and_users_markup_stays_text(page, workspace):
    markup = "<img src=/x onerror=alert(1)>" + "w" * 50
    ids = workspace.furnish(markup)
    page.set_viewport_size(PHONE)
    console_routes()
    paths = [path for route in ROUTES if "GET" in route.http_methods for path in route.paths]
    parts = ("export", "waiting", "findings", "simulation", "anomalies", "attention", "count", "report")
    paths = [filled(path, ids) for path in paths if not path.endswith(parts)]
    for path in paths + workspace.furnish_team(markup):
        assert page.goto(path).ok or path in ("/sign-in/link", "/settings/workspaces"), path
        assert page.locator("img:not([src='/static/logo.svg'])").count() == 0, path
        for font in FONTS:
            assert page.evaluate(WIDTH_IN_FONT, font) <= PHONE["width"], (path, font)
        unnamed = "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]"
        assert not page.evaluate(f"{unnamed}.filter(each => !each.labels.length && !each.ariaLabel).length"), path

    page.goto("/")
    page.get_by_role("link", name="Waiting").click()
    page.get_by_text("Review", exact=True).last.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(markup)
    expect(page.locator(".arguments dt").filter(has_text=markup)).to_have_count(2)
    expect(page.get_by_text(f"rule {markup}", exact=True).last).to_be_visible()
    expect(page.locator(".facts time").first).to_contain_text("JST")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_contain_text("Rejected by")
    page.get_by_role("button", name="Menu").click()
    expect(page.get_by_role("link", name="Policies")).to_be_visible()


def test_a_rule_written_for_a_covered_tool_comes_before_the_rule_that_covers_it(page, workspace):
    workspace.policy({"tool": "other", "verdict": "audit"}, {"tool": "search", "verdict": "allow"})
    agent = workspace.agent()
    assert agent("search")["verdict"] == "allow"
    page.goto("/tools")
    follow(page, "Write a rule for search")
    submit(page, "Save rule")
    assert agent("search")["verdict"] == "deny"


def test_the_end_of_a_long_call_can_be_read_and_decided(page, workspace):
    workspace.policy(REFUNDS)
    text = "one of many lines\n" * 50_000 + "the last line"
    hold_id = workspace.agent()("refund", {"amount": 900, "text": text})["approval_id"]
    page.goto(f"/approvals/{hold_id}")
    assert page.locator(".arguments dd").last.text_content() == text
    assert page.evaluate("find('the last line')")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Approved by")


def test_a_stdio_server_is_registered_and_probed(page, workspace, tmp_path):
    scripted = Scripted(tmp_path / "with a space")
    operator = Workspace(workspace.server, workspace.store, local_admin(workspace.store))
    page.goto(operator.link())
    submit(page, "Sign in")
    page.goto("/servers/new")
    type_into(page, "Name", scripted.name)
    page.get_by_label("Transport").select_option("stdio")
    expect(page.get_by_label("Endpoint")).to_be_hidden()
    page.get_by_label("Command").fill(shlex.join(scripted.command))
    type_into(page, "Environment", "TOKEN=server-secret")
    submit(page, "Add server")
    submit(page, "Check the connection")
    expect(page.locator("body")).to_contain_text("It answered in")
    expect(page.get_by_text("echo", exact=True)).to_be_visible()
    assert "TOKEN" in page.content() and "server-secret" not in page.content()

    page.get_by_text("Change the connection").click()
    expect(page.get_by_label("Transport")).to_have_value("stdio")
    submit(page, "Save")
    kept = servers.registration_of(operator.admin, scripted.name).connection
    assert (list(kept.command), kept.env) == (list(scripted.command), {"TOKEN": "server-secret"})
