"""Renaming and removing a workspace."""

import pytest

from callwall.admin import workspaces
from callwall.admin.actor import local_admin
from callwall.admin.errors import Conflict, NotSignedIn
from callwall.admin.identity import credentials, keys, sign_in, users
from callwall.store.audit.verify import verify_log


def test_a_workspace_is_renamed_and_then_removed_but_for_its_log(store):
    operator = local_admin(store)
    first = workspaces.create_workspace(operator, "shop", "first")
    keys.add_key(first, "bot")
    token, link = users.new_token(first, first.user_id)[1], users.new_link(first, first.user_id)
    with pytest.raises(Conflict):
        workspaces.rename_workspace(operator, "shop", "Default")
    workspaces.rename_workspace(operator, "shop", "store")
    assert sign_in.link_holder(store, link).workspace_name == "store"
    with pytest.raises(Conflict):
        workspaces.remove_workspace(operator, "default")
    workspaces.remove_workspace(operator, "store")
    with pytest.raises(NotSignedIn):
        credentials.holder(store, "token", token)
    assert all(key.revoked_at for key in keys.list_keys(first)) and verify_log(store, first.workspace).ok
    assert [each.name for each in workspaces.list_workspaces(operator)] == ["default"]
    assert workspaces.create_workspace(operator, "store", "second").workspace != first.workspace
