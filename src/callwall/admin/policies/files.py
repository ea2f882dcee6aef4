"""Policies that are kept in files. They are read-only everywhere else, and saving an unchanged one does nothing."""

import hashlib
import os
import re
from collections import Counter
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from callwall.admin.actor import Actor, local_admin
from callwall.admin.errors import Conflict, Invalid
from callwall.admin.names import checked_name
from callwall.admin.policies.policies import get_policy, list_policies
from callwall.admin.policies.revisions import PolicyChanges, Revision, recognised, save, save_one
from callwall.admin.policies.saved import PolicySummary, SavedPolicy
from callwall.errors import UserError
from callwall.policy.faults import Fault, PolicyError
from callwall.policy.load.documents import load_document
from callwall.policy.model import Document
from callwall.policy.write.documents import document_yaml
from callwall.store import Store
from callwall.store.db.database import storable

SUFFIXES = (".yaml", ".yml", ".json")
_EXPORT_MARK = "# Exported by callwall, sha256 "


class Applied(Struct, frozen=True):
    name: str
    file: str
    outcome: Literal["created", "updated", "unchanged", "deleted"]


def serve_file(store: Store, loaded: Document) -> SavedPolicy:
    """Makes what was loaded from a file the default policy."""
    path = loaded.files[0]
    actor = structs.replace(local_admin(store), name=storable(f"file:{Path(path).name}"))
    document = _named(loaded)

    def draw_up() -> Revision:
        (base,) = _bases(list_policies(actor), [document])
        if base and not base.source:
            raise Conflict(
                f"{path} is named `{base.name}`, like a policy that was made in the console; change its `name`,"
                " or let `callwall apply` replace that policy",
                code="name_taken",
            )
        return structs.replace(_revision(actor, base, document), enabled=True, is_default=True)

    return save_one(actor, "policy.load", draw_up)


def apply_directory(
    actor: Actor, directory: Path, *, default: str | None = None, dry_run: bool = False
) -> list[Applied]:
    """All of the directory's policies go live at once, or none. One whose file has left the directory is deleted."""
    actor.require_operator("reading policies from files")
    documents = _read_directory(directory)
    if default is not None and all(document.name != default for document in documents):
        raise Invalid(f"no policy in {directory} is named `{default}`", "default")
    gone: list[PolicySummary] = []

    def draw_up() -> PolicyChanges:
        known = list_policies(actor)
        bases = _bases(known, documents)
        revisions = [_revision(actor, base, document) for base, document in zip(bases, documents, strict=True)]
        if default is not None:
            revisions = [structs.replace(each, is_default=each.document.name == default) for each in revisions]
        here = storable(os.path.abspath(directory))
        gone[:] = [each for each in known if each.source and os.path.dirname(each.source) == here and each not in bases]
        for policy in gone:
            if policy.is_default and default is None:
                message = f"{policy.source} is gone, but `{policy.name}` is the default policy"
                raise Conflict(f"{message}; name the new one with --default")
        return PolicyChanges(revisions, gone)

    applied = [
        Applied(
            result.revision.document.name or "",
            result.revision.source or "",
            "unchanged" if not result.changed else "updated" if result.revision.base else "created",
        )
        for result in save(actor, "policy.apply", draw_up, rehearse=dry_run)
    ]
    return applied + [Applied(policy.name, policy.source or "", "deleted") for policy in gone]


def export_directory(actor: Actor, directory: Path, *, force: bool = False) -> dict[str, Path]:
    """Writes a file for each policy, and returns them by name. A policy's own source file is left as it is."""
    actor.require_operator("writing policies to files")
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is not a directory")
    policies = list_policies(actor)
    here = Path(os.path.abspath(directory))
    sources = {each.name: Path(each.source) for each in policies if each.source}
    paths = {name: path for name, path in sources.items() if path.parent == here and path.is_file()}
    taken = {path.name.lower() for path in paths.values()}
    texts = {}
    for policy in policies:
        if policy.name not in paths:
            paths[policy.name] = path = here / _free_file_name(policy.name, taken)
            texts[path] = _marked(document_yaml(get_policy(actor, policy.id).document))
    edited = [str(path) for path in texts if not force and path.exists() and not _is_as_exported(path)]
    if edited:
        raise UserError(f"nothing was written, to keep the edits in {', '.join(edited)}; --force overwrites them")
    here.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_bytes(text)
    return paths


def _read_directory(directory: Path) -> list[Document]:
    """A file that has no `name`, and that another one includes, is a part and no policy."""
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory")
    paths = sorted(path for path in directory.iterdir() if path.suffix.lower() in SUFFIXES and path.name[0] != ".")
    if not paths:
        raise UserError(f"{directory} holds no policy file (one that ends in {', '.join(SUFFIXES)})")
    loaded, refused = [], {}
    for path in paths:
        try:
            loaded.append(load_document(path))
        except PolicyError as error:
            refused[os.path.realpath(path)] = error.faults
    parts = {os.path.realpath(file) for document in loaded for file in document.files[1:]}
    faults = list(dict.fromkeys(fault for path, found in refused.items() if path not in parts for fault in found))
    if faults:
        raise PolicyError(faults)
    documents = [_named(each) for each in loaded if each.name or os.path.realpath(each.files[0]) not in parts]
    counts = Counter(document.name for document in documents)
    if twins := [document for document in documents if counts[document.name] > 1]:
        raise PolicyError(Fault(f"another file is also named `{each.name}`", each.files[0]) for each in twins)
    return documents


def _named(document: Document) -> Document:
    try:
        return structs.replace(document, name=checked_name(document.name or Path(document.files[0]).stem))
    except Invalid as error:
        raise PolicyError([Fault(str(error), document.files[0])]) from None


def _bases(known: list[PolicySummary], documents: list[Document]) -> list[PolicySummary | None]:
    """The saved policy that each file continues: the one of that name, else the one that this file made."""
    names = {document.name for document in documents}
    by_name: dict[str | None, PolicySummary] = {policy.name: policy for policy in known}
    by_file = {policy.source: policy for policy in known if policy.name not in names}
    return [by_name.get(each.name) or by_file.get(storable(each.files[0])) for each in documents]


def _revision(actor: Actor, summary: PolicySummary | None, document: Document) -> Revision:
    base = get_policy(actor, summary.id) if summary else None
    return Revision(
        base=base,
        summary=f"Loaded from {Path(document.files[0]).name}",
        document=document,
        entries=recognised(document.rules, base.rules if base else ()),
        enabled=base.enabled if base else True,
        is_default=base.is_default if base else False,
        source=storable(document.files[0]),
        follows=document.extends,
    )


def _free_file_name(name: str, taken: set[str]) -> str:
    """Safe on any file system, those that ignore letter case included."""
    stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:50] or "policy"
    file, number = f"{stem}.yaml", 1
    while file.lower() in taken:
        number += 1
        file = f"{stem}-{number}.yaml"
    taken.add(file.lower())
    return file


def _marked(text: str) -> bytes:
    """With a first line by which a later export can tell that nobody has edited the file."""
    return f"{_EXPORT_MARK}{hashlib.sha256(text.encode()).hexdigest()[:16]}\n{text}".encode()


def _is_as_exported(path: Path) -> bool:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return text.encode() == _marked(text.partition("\n")[2])
