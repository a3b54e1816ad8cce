"""What every policy file has: the name of the format, its version and a checksum."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ....errors import InputError

FORMAT, VERSION = "ivope_jax policy", 2

Document = dict[str, Any]


def write(path: Any, content: Document) -> None:
    """Replace the file in one step, so that no reader sees a part of it and a failure leaves the old one."""
    # Version 2 changed nothing in a table, which earlier releases can then still read.
    document = {"format": FORMAT, "version": 1 if content["kind"] == "table" else VERSION, **content}
    document["checksum"] = checksum(document)
    lines = (f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in document.items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    target = _path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{os.fspath(path)!r} is not a file. Give a file's name, such as 'policy.json'.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii", newline="\n") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # It would name the draft, of which the user knows nothing.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def read(path: Any) -> Document:
    """Return the content of a whole file of a version that this release knows."""
    raw, name = _path(path).read_bytes(), repr(os.fspath(path))
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError):
        if FORMAT.encode() in raw[:200]:
            raise _damaged(path, "it is cut short, or is no longer JSON") from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f"{name} is {'not a policy file' if raw else 'empty'}. load_policy reads the JSON that "
            "learned.save(path) writes, and no pickle or cell table."
        )
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{name} is a policy file of version {version}, and this release reads up to version {VERSION}. "
            "Upgrade ivope_jax."
        )
    with intact(path):
        if version not in (1, VERSION) or document.pop("checksum") != checksum(document):
            raise ValueError("it has changed since it was saved, as its checksum shows")
        if version == 1 and document["kind"] == "parametric":
            # Such a function was run in 64 bits, on parameters that were widened to them.
            document |= {"gaussian": False, "x64": True, "params": _widened(document["params"])}
    return document


def _widened(node: Document) -> Document:
    if "float" in node.get("dtype", ""):
        return node | {"dtype": "float64"}
    return node | {"items": list(map(_widened, node["items"]))} if "items" in node else node


def checksum(document: Document) -> str:
    """Hash the content, whatever its spacing and the order of its keys."""
    text = json.dumps(document, allow_nan=False, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


@contextmanager
def intact(path: Any) -> Iterator[None]:
    """Blame the file for whatever goes wrong while its content is taken apart."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise _damaged(path, f"the entry {error} is missing or unknown") from error
    except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, RecursionError) as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: Any, cause: str) -> InputError:
    return InputError(
        f"The policy file {os.fspath(path)!r} is damaged: {cause}. Copy it again, or save the policy again."
    )


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name, such as 'policy.json', not a {type(path).__name__}.")
    return Path(path).expanduser()
