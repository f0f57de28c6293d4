"""An asv plugin that describes a new machine with asv's own defaults, so that `asv run` asks no questions."""

from asv.machine import Machine, MachineCollection
from asv.util import UserError


def setup() -> None:
    name = Machine.get_unique_machine_name()
    try:
        MachineCollection.load(name)
    except UserError:
        MachineCollection.save(name, Machine.get_defaults())
