"""Each service refuses by itself, whichever front end calls it."""

import asyncio
import inspect
from pathlib import Path

import pytest

from callwall.admin import agents, approvals, devices, events, notifications, settings, workspaces
from callwall.admin.actor import RIGHTS, ROLES
from callwall.admin.errors import Forbidden
from callwall.admin.identity import keys, users
from callwall.admin.policies import catalog, dry_runs, files, policies, rules, tools, transfer, versions
from callwall.engine.call import Call
from callwall.policy.model import Document
from callwall.store import open_store
from tests.support.management import actor_with

RULE = {"verdict": "deny"}
FOR_EVERYONE = {
    catalog.list_presets,
    catalog.list_templates,
    policies.get_policy,
    policies.list_policies,
    rules.get_rule,
    settings.get_settings,
    tools.list_tools,
    transfer.export_policy,
    users.set_password,
    versions.deciding_rule,
    versions.diff_versions,
    versions.get_version,
    versions.list_versions,
}
RESTRICTED = {
    "auditor": {
        agents.find_agent: ("x",),
        approvals.count_repeats: (0,),
        devices.list_devices: (),
        events.check_event: ("x",),
        events.count_events: (None,),
        events.find_events: (),
        events.holds_of_run: (None,),
        events.last_checkpoint: (),
        events.list_runs: (),
        events.read_event: ("x",),
        events.read_runs: ("x",),
        events.rule_hits: ("x",),
        events.run_trace: ("x",),
        events.timeline: (0, 1, 60),
        events.totals: ("tool",),
        events.events_after: (None,),
        events.iter_events: (),
        events.verify_log: (),
        keys.get_key: ("x",),
        keys.list_keys: (),
        keys.with_last_use: ([],),
    },
    "reviewer": {
        approvals.circumstances: (None,),
        approvals.count_pending: (),
        approvals.decide_hold: ("x", True),
        approvals.has_hold: ("x",),
        approvals.list_holds: (),
        approvals.obstacle_to: (None,),
        approvals.read_hold: ("x",),
    },
    "developer": {
        agents.list_suspended: (),
        agents.resume: ("x",),
        agents.suspend: ("x",),
        catalog.apply_template: ("baseline",),
        devices.invite: ("x",),
        devices.revoke_device: ("x",),
        dry_runs.chosen_document: (None, Document()),
        dry_runs.dry_run: (Call("x"),),
        keys.add_key: ("x",),
        keys.usual_owner: (),
        keys.update_key: ("x",),
        keys.revoke_key: ("x",),
        keys.set_key_policy: ("x", None),
        policies.create_policy: (Document(name="x"),),
        policies.delete_policy: ("x",),
        policies.editable: ("x", None),
        policies.promote: ("x",),
        policies.update_policy: ("x", {}),
        rules.add_rule: ("x", RULE),
        rules.delete_rule: (1,),
        rules.draft_with_rule: ("x", RULE),
        rules.move_rule: (1, 0),
        rules.reorder_rules: ("x", []),
        rules.update_rule: (1, RULE),
        settings.update_settings: ({},),
        transfer.draft_with_import: ("x", "verdict: deny"),
        transfer.import_rules: ("x", "verdict: deny"),
        versions.revert: ("x", 1),
    },
    "admin": {
        files.apply_directory: (Path("absent"),),
        files.export_directory: (Path("absent"),),
        notifications.add_target: ("x", "slack"),
        notifications.get_target: ("x",),
        notifications.list_targets: (),
        notifications.remove_target: ("x",),
        notifications.try_target: ("x",),
        notifications.update_target: ("x",),
        policies.detach_policy: ("x",),
        settings.disable_callback: (),
        settings.set_callback_secret: (),
        users.acting_as: ("admin",),
        users.set_slack_id: ("admin", "U123"),
        users.add_user: ("x", "member"),
        users.get_user: ("admin",),
        users.list_tokens: ("admin",),
        users.list_users: (),
        users.new_link: ("admin",),
        users.new_token: ("admin",),
        users.remove_user: ("admin",),
        users.revoke_token: ("admin", "x"),
        users.set_role: ("member", "admin"),
        workspaces.create_workspace: ("x", "x"),
        workspaces.list_workspaces: (),
        workspaces.remove_workspace: ("x",),
        workspaces.rename_workspace: ("x", "y"),
    },
}


def test_every_service_is_listed_here():
    listed = FOR_EVERYONE.union(*RESTRICTED.values())
    modules = {inspect.getmodule(service) for service in listed if not hasattr(service, "__wrapped__")}
    services = {
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if not name.startswith("_")
        and function.__code__.co_filename == module.__file__
        and function.__code__.co_varnames[:1] == ("actor",)
    }
    assert services == listed


def test_a_lower_role_is_refused_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store()
    actors = {role: actor_with(store, role)[0] for role in ROLES}
    epoch = store.epoch("default")
    for needed, services in RESTRICTED.items():
        for role in (role for role in ROLES if needed not in RIGHTS[role]):
            for service, arguments in services.items():
                with pytest.raises(Forbidden):
                    result = service(actors[role], *arguments)
                    if inspect.iscoroutine(result):
                        asyncio.run(result)
    assert store.epoch("default") == epoch
