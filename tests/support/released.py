"""What the releases stored, and how to hold today against it."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import yaml

import tuner
import tuner.__main__
from tuner.core.files import digest
from tuner.storage.database import database_url
from tuner.storage.store import Store

STORED = Path(__file__).parents[1] / "stored"
RELEASED = STORED / "released"
WRITTEN_TODAY = {"format": 2, "tuner_version": tuner.__version__}


def released(name):
    return (json.loads if name.endswith(".json") else yaml.safe_load)((RELEASED / name).read_text())


def lost(new, old, place=""):
    """Where `new` lacks or changes what `old` holds. It may add keys."""
    if isinstance(old, list) and isinstance(new, list) and len(new) == len(old):
        new, old = dict(enumerate(new)), dict(enumerate(old))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if new == old else [f"{place} was {old!r} and is {new!r}"]
    found = (
        lost(new[k], v, f"{place}/{k}") if k in new else [f"{place}/{k} is gone"] for k, v in old.items()
    )
    return [line for lines in found for line in lines]


def column(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return [json.loads(text) for [text] in connection.execute(query)]


def studies_in(database):
    with closing(Store(database_url(f"sqlite:///{database}"))) as opened:
        return opened.studies("chat")


def restore(name, out):
    (out / "trials" / "chat").mkdir(parents=True)
    return shutil.copy(STORED / name / "study.db", out / "trials" / "chat")


LABELS = {
    "model": "the model",
    "revision": "the model's revision",
    "device": "the device",
    "build": "the engine's build",
    "references": "the value of a reference",
}


def fingerprint_then(study):
    """The release hashed the same conditions, under these labels."""
    return digest({LABELS.get(key, key): value for key, value in study.conditions.items()})
