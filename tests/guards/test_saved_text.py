import pytest

from callwall import Policy

TEXT = "card = 4242424242424242"


@pytest.mark.parametrize(
    ("tool", "arguments", "verdict"),
    [
        ("github.push_files", {"files": [{"path": "a.py", "content": TEXT}]}, "pending_approval"),
        ("upload_file", {"name": "a", "content": TEXT}, "pending_approval"),
        ("s3.put_object", {"key": "a", "body": TEXT}, "pending_approval"),
        ("update_document", {"id": "1", "content": TEXT}, "pending_approval"),
        ("save_note", {"filename": "a.txt", "text": TEXT}, "pending_approval"),
        ("create_ticket", {"body": TEXT}, "sanitize"),
        ("search_documents", {"query": TEXT}, "sanitize"),
    ],
)
def test_a_file_or_document_is_never_saved_masked(tool, arguments, verdict):
    assert Policy.from_dict({"rules": []}).evaluate(tool, arguments).verdict == verdict
