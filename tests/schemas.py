"""Writes the published JSON Schemas. `nox -s schemas` runs it."""

import json

from support import REPOSITORY

from jailbind.policy.written import PolicyFile
from jailbind.receipts.events import Event
from jailbind.schema import schema_of

for name, shape in (("policy", PolicyFile), ("receipt", Event)):
    text = json.dumps(schema_of(shape, f"jailbind {name}"), indent=2)
    (REPOSITORY / f"docs/schemas/{name}.schema.json").write_text(f"{text}\n")
