"""A small PTX interpreter, which runs the real intrinsics that the simulator replaces.

The threads of a block are the entries of NumPy arrays, and those at the earliest instruction run together.
It raises Fault on what hardware would punish: an access out of bounds or misaligned, a race in any memory, a load
of shared memory that nothing wrote, and a shuffle or barrier that some thread never reaches.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from softmaxkit.cuda.runtime._arrays import DeviceArray
from softmaxkit.cuda.runtime._queue import flatten
from softmaxkit.cuda.simulator._host_queue import host_memory

from .instructions import TYPES, compute
from .offline import PosingQueue, ptx_of
from .races import Accesses, Clock

WARP = 32


class Fault(Exception):
    pass


class Instruction(NamedTuple):
    guard: str | None
    opcode: list[str]
    operands: list[str]


class Program:
    def __init__(self, ptx):
        header, body = re.search(r"\.entry[^(]*\((.*?)\)[^{]*\{(.*)\}", re.sub(r"//.*", "", ptx), re.S).groups()
        self.parameters = re.findall(r"\.param \.\w+ (\w+)", header)
        self.code, self.labels = [], {}
        for statement in re.sub(r"(\$\w+):", r"\1:;", body).split(";"):
            statement = statement.strip("{} \t\n")
            if statement.endswith(":"):
                self.labels[statement[:-1]] = len(self.code)
            elif statement and not statement.startswith("."):
                guard, opcode, rest = re.match(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", statement, re.S).groups()
                self.code.append(Instruction(guard, opcode.split("."), re.findall(r"\[.*?\]|[^\s,{}]+", rest)))
        self.by_whole_warps = np.array(
            [instruction.opcode[0] == "shfl" or instruction.opcode[1:2] == ["warp"] for instruction in self.code]
            + [False]
        )


class Block:
    def __init__(self, program, parameters, arrays, grid, index, traffic, accesses):
        self.program, self.parameters, self.arrays, self.traffic = program, parameters, arrays, traffic
        self.size, self.clock = grid.threads, Clock(index, grid.threads)
        self.shared, self.initialised = np.zeros(grid.shared_bytes, np.uint8), np.zeros(grid.shared_bytes, bool)
        self.accesses = {"global": accesses, "shared": {}}
        constants = {"%ctaid.x": index, "%ntid.x": grid.threads, "%nctaid.x": grid.blocks, "shared_memory": 0}
        self.registers = {name: np.full(self.size, value, np.uint64) for name, value in constants.items()}
        self.registers["%tid.x"] = np.arange(self.size, dtype=np.uint64)
        self.counter = np.zeros(self.size, int)
        self.running, self.waiting = np.ones(self.size, bool), np.zeros(self.size, bool)

    def run(self):
        while self.running.any():
            if self.waiting[self.running].all():
                if len(set(self.counter[self.running])) > 1:
                    raise Fault("threads wait at different barriers")
                self.waiting[:] = False
                self.clock.pass_barrier()
            ready = self.running & ~self.waiting
            at_shuffle = self.program.by_whole_warps[self.counter]
            if at_shuffle.any():
                warps = np.where(ready, self.counter, -1).reshape(-1, WARP)
                ready &= ~at_shuffle | (warps == warps[:, :1]).all(1).repeat(WARP)
                if not ready.any():
                    raise Fault("a shuffle that part of a warp never reaches")
            earliest = self.counter[ready].min()
            self.active = np.flatnonzero(ready & (self.counter == earliest))
            self.counter[self.active] += 1
            self.execute(*self.program.code[earliest])

    def execute(self, guard, opcode, operands):
        if guard:
            self.active = self.active[self.read(guard.lstrip("!"), TYPES["pred"]) != guard.startswith("!")]
        if not len(self.active):
            return
        match opcode:
            case ["bra", *_]:
                self.counter[self.active] = self.program.labels[operands[0]]
            case ["ret"]:
                self.running[self.active] = False
            case ["bar", "sync"]:
                self.waiting[self.active] = True
            case ["bar", "warp", "sync"]:
                self.clock.pass_warp_barrier(self.active)
            case ["shfl", "sync", "bfly", "b32"]:
                partners = self.active ^ self.read(operands[2], TYPES["s32"])
                self.write(operands[0].split("|")[0], self.registers[operands[1]][partners])
            case ["prefetch", "global", _]:
                self.locate("global", operands[0], 1, False)
            case ["ld", "param", _]:
                self.write(operands[0], np.full(len(self.active), self.parameters[operands[1][1:-1]]))
            case ["ld", "global" | "shared" as space, *_, kind]:
                memory, places = self.locate(space, operands[-1], TYPES[kind].itemsize * len(operands[:-1]), False)
                for register, values in zip(operands[:-1], memory[places].view(TYPES[kind]).T, strict=True):
                    self.write(register, values)
            case ["st", "global" | "shared" as space, *_, kind]:
                memory, places = self.locate(space, operands[0], TYPES[kind].itemsize * len(operands[1:]), True)
                memory[places] = np.stack([self.read(value, TYPES[kind]) for value in operands[1:]], 1).view(np.uint8)
            case ["mov", kind] if len(operands) == 3:
                self.move_halves(operands, TYPES[kind])
            case _:
                self.write(operands[0], compute(opcode, lambda i, dtype: self.read_sources(operands[1:], i, dtype)))

    def move_halves(self, operands, whole):
        """`mov {low, high}, whole` and `mov whole, {low, high}`. The halves' registers have names of one kind."""
        half, kinds = np.dtype(f"u{whole.itemsize // 2}"), [name.rstrip("0123456789") for name in operands]
        if kinds[1] == kinds[2]:
            self.write(operands[0], np.stack([self.read(name, half) for name in operands[1:]], 1).view(whole)[:, 0])
        else:
            for name, values in zip(operands, self.read(operands[2], whole)[:, None].view(half).T, strict=False):
                self.write(name, values)

    def locate(self, space, reference, width, storing):
        """The memory that holds an access, and each thread's bytes in it."""
        base, _, offset = reference[1:-1].partition("+")
        # Shared addresses have 32 bits.
        addresses = self.read(base, TYPES["s32" if space == "shared" else "s64"]) + int(offset or 0)
        if (addresses % width).any():
            raise Fault(f"a misaligned access of {width} bytes")
        for start, memory in [(0, self.shared)] if space == "shared" else self.arrays:
            if start <= addresses.min() and addresses.max() + width <= start + len(memory):
                places = (addresses - start)[:, None] + np.arange(width)
                if start not in self.accesses[space]:
                    self.accesses[space][start] = Accesses(len(memory))
                if self.accesses[space][start].races(places, self.active, self.clock, storing):
                    raise Fault(f"a race in {space} memory")
                if space == "shared":
                    self.initialised[places] |= storing
                    if not self.initialised[places].all():
                        raise Fault("a load of shared memory that nothing wrote")
                else:
                    self.traffic["stored" if storing else "loaded", start] += places.size
                return memory, places
        raise Fault(f"an access out of bounds in {space} memory")

    def read_sources(self, sources, index, dtype):
        return [self.read(source, dtype) for source in sources] if index is None else self.read(sources[index], dtype)

    def read(self, operand, dtype):
        if operand[0].isdigit() or operand[0] == "-":
            literal = int(operand[2:], 16) if operand[:2] in ("0f", "0d") else int(operand, 0)
            bits = np.full(len(self.active), literal % 2**64, np.uint64)
        else:
            bits = self.register(operand)[self.active]
        return bits != 0 if dtype == TYPES["pred"] else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def write(self, name, values):
        # A signed value is extended, as a narrow load into a wide register is.
        bits = values if values.dtype.kind in "iub" else values.view(f"u{values.itemsize}")
        self.register(name)[self.active] = bits.astype(np.uint64)

    def register(self, name):
        if name not in self.registers:
            self.registers[name] = np.full(self.size, 2**64 - 1, np.uint64)
        return self.registers[name]


@np.errstate(all="ignore")
def run_words(program, grid, words, arrays):
    """`words` are the parameters' bits, and `arrays` the (address, bytes) of all memory that may be touched.

    Return the bytes moved, by ("loaded" or "stored", the array's address).
    """
    parameters, traffic, accesses = dict(zip(program.parameters, words, strict=True)), Counter(), {}
    for index in range(grid.blocks):
        Block(program, parameters, arrays, grid, index, traffic, accesses).run()
    return traffic


def run(ptx, grid, arguments):
    flat = flatten(arguments)
    words = [np.array(a.address if isinstance(a, DeviceArray) else a).view(np.uint64) for a in flat]
    arrays = [(a.extent()[0], host_memory(a).view(np.uint8)) for a in flat if isinstance(a, DeviceArray) and a.size]
    return run_words(Program(ptx), grid, words, arrays)


class InterpreterQueue(PosingQueue):
    def __init__(self):
        super().__init__()
        self.traffic = Counter()

    def edit(self, ptx):
        """Tests replace this to plant faults."""
        return ptx

    def prepare(self, kernel, grid, *arguments):
        def launch(first_argument=None):
            given = arguments if first_argument is None else (first_argument, *arguments[1:])
            self.traffic += run(self.edit(ptx_of(kernel, arguments)), grid, given)

        return launch
