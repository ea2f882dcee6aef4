import pytest

from callwall.admin.actor import local_admin
from callwall.admin.policies import policies
from callwall.policy.load.documents import read_document


@pytest.fixture
def admin(store):
    return local_admin(store)


@pytest.fixture
def policy(admin):
    rules = [
        {"label": "reads", "tool": "crm.read", "verdict": "allow", "priority": 10},
        {"label": "writes", "tool": "crm.*", "verdict": "deny", "priority": 20},
        {"label": "rest", "verdict": "audit", "priority": 30},
    ]
    return policies.create_policy(admin, read_document({"name": "support", "rules": rules}), is_default=True)
