"""A Griffe extension that keeps the package's internals out of the Python reference."""

import griffe  # type: ignore[import-not-found]

# Programs get these objects from muster.join and from each other, and never construct one.
NEVER_CONSTRUCTED = {
    "Calls",
    "Communicator",
    "Events",
    "Instance",
    "KeyValueStore",
    "Node",
    "Request",
    "Routes",
}
# These get most of their methods from a base class that the reference does not show.
SHOWN_WITH_BASES = ("Communicator", "torch.Elastic")


class HideInternals(griffe.Extension):  # type: ignore[misc]
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        if cls.name in NEVER_CONSTRUCTED:
            cls.members.pop("__init__", None)

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        if attr.labels == {"instance-attribute"}:
            attr.value = None

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for path in SHOWN_WITH_BASES:
            cls = pkg[path].final_target
            for name, member in cls.inherited_members.items():
                cls.set_member(name, member.final_target)
