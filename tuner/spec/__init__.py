"""Reading and checking the YAML that a user writes.

`schema` lists the keys. `loading` reads a `document`, applies its `overrides`, validates it by the
`engine_rules` that it is handed, anchors its `paths`, and has the `concealer` hide its secrets.
"""
