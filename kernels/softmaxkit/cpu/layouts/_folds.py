"""Reductions over each row's classes, which a sweep of a block feeds."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from .._tuning import ROW_REGISTERS
from ..simd._elementary import CompensatedSum
from ..simd._flow import Variable
from ..simd._values import Value, as_it_stands, constant, integers_like, join, maximum, select


class Fold(ABC):
    """A reduction over each row's classes. After the sweep, `result` has one row in each lane."""

    result: Value
    identity: float = 0
    # How many running results a row of many classes has. A sum adds its registers in a tree first.
    chains = 1
    combine: Callable[[Value, Value], Value] = staticmethod(Value.__add__)

    @abstractmethod
    def start(self, dtype: np.dtype, width: int, registers: int) -> None: ...

    @abstractmethod
    def add(self, values: Value) -> None: ...

    @abstractmethod
    def lanes(self) -> Value: ...


class Maximum(Fold):
    """Steps over NaN."""

    identity = -np.inf
    combine = staticmethod(maximum)

    def __init__(self, chains: int = ROW_REGISTERS) -> None:
        """Several chains hide the latency of a sweep that does nothing else."""
        self.chains = chains

    def start(self, dtype: np.dtype, width: int, registers: int) -> None:
        self._largest = [Variable(constant(-np.inf, dtype, width)) for _ in range(registers)]

    def add(self, values: Value) -> None:
        for largest, register in zip(itertools.cycle(self._largest), values.registers()):
            largest.value = maximum(register, largest.value)

    def lanes(self) -> Value:
        return join([largest.value for largest in self._largest])


class Sum(Fold):
    def __init__(self, may_be_infinite: bool = False) -> None:
        self._may_be_infinite = may_be_infinite

    def start(self, dtype: np.dtype, width: int, registers: int) -> None:
        self._sum = CompensatedSum(dtype, width, registers, self._may_be_infinite)

    def add(self, values: Value) -> None:
        self._sum.add(values)

    def lanes(self) -> Value:
        return self._sum.value


class Misses(Fold):
    """Counts false lanes, in integers, since float32 stops counting at 2^24.

    It does so by way of the true ones, so that one comparison serves it and the sum of those lanes.
    """

    def start(self, dtype: np.dtype, width: int, registers: int) -> None:
        self._dtype, integers = dtype, integers_like(dtype)
        self._turns, self._hits = Variable(constant(0, integers)), Variable(constant(0, integers, width, registers))
        self._one = as_it_stands(constant(1, integers, width).view(dtype)).view(integers)

    def add(self, values: Value) -> None:
        for flags in values.registers(len(self._hits.value.parts)):
            self._turns.value = self._turns.value + 1
            self._hits.value = select(flags, self._hits.value + self._one, self._hits.value)

    def lanes(self) -> Value:
        return (self._turns.value - self._hits.value).to(np.int32).to(self._dtype)
