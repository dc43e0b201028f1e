"""What a target overrides in the model, name by name."""

from msgspec.structs import asdict, replace

from starvault.model.document import YamlPath
from starvault.model.settings import Remote, Settings


def with_target(model: Settings, top: YamlPath, name: str | None) -> Settings:
    """The model with the target's `connections` and `schemas`. `top` learns that these stand in the target."""
    if name is None or isinstance(target := (top / "targets").pick("target", name, model.targets), str):
        return model
    place = top / "targets" / name
    sides = (side for check in model.checks.values() for side in (check.source, check.target))
    used = [source.connection for source in model.sources.values() if source.connection]
    used += [side.connection for side in sides if isinstance(side, Remote)]
    for connection in target.connections:  # if it were misspelled, the target would read the model's database
        (place / "connections" / connection).pick("connection", connection, model.connections | dict.fromkeys(used))
    schemas = {schema: text for schema, text in asdict(target.schemas).items() if text is not None}
    for section, entries in {"connections": target.connections, "schemas": schemas}.items():
        top.elsewhere |= {(section, entry): place / section / entry for entry in entries}
    return replace(model, connections=model.connections | target.connections, schemas=replace(model.schemas, **schemas))
