"""An operation that is unknown, or that does not fit its formula, is an error when it is declared."""

import inspect

import pytest

import softmaxkit
from softmaxkit import _operations
from softmaxkit._operations import RowOperation, declare
from softmaxkit.api import LossOptions
from softmaxkit.cpu import jitted
from softmaxkit.cpu.formulas import _row_routines, _softmax
from softmaxkit.cpu.formulas._row_routines import formula_of


@pytest.fixture(autouse=True)
def forget_declarations():
    tables = [(table, table.copy()) for table in (_operations.ROW_OPERATIONS, _row_routines._FORMULAS)]
    yield
    for table, before in tables:
        table.clear()
        table.update(before)


@pytest.mark.parametrize(
    "record", [RowOperation("softmax", per_class=True), RowOperation("new"), RowOperation("new", (), per_row=True)]
)
def test_a_bad_record(record):
    with pytest.raises(TypeError, match=record.name):
        declare(record)


@pytest.mark.parametrize(
    ("record", "formula"),
    [
        (RowOperation("new", per_class=True), _softmax.logsumexp),
        (RowOperation("new", per_row=True), _softmax.softmax),
        (RowOperation("new", per_class=True), _softmax.softmax_and_logsumexp),
        (RowOperation("new", per_class=True), _softmax.softmax_backward),
        (RowOperation("new", ("x", "other"), per_class=True), _softmax.softmax),
    ],
)
def test_a_formula_that_does_not_fit(record, formula):
    with pytest.raises(TypeError, match="does not fit"):
        formula_of(declare(record))(formula)


def test_a_formula_or_a_signature_with_no_record():
    def new(x, axis=-1): ...

    with pytest.raises(TypeError, match="not declared"):
        formula_of(RowOperation("new", per_row=True))(_softmax.logsumexp)
    with pytest.raises(TypeError, match="no row operation"):
        jitted.along_rows(new)
    declare(RowOperation("new", per_row=True))
    with pytest.raises(TypeError, match="no formula"):
        jitted.along_rows(new)


@pytest.mark.parametrize("name", [name for name in softmaxkit.__all__ if "cross_entropy" in name])
def test_each_cross_entropy_has_every_option_in_the_records_order(name):
    parameters = list(inspect.signature(getattr(softmaxkit, name)).parameters.values())
    assert [(each.name, each.default) for each in parameters[-len(LossOptions._fields) :]] == list(
        LossOptions._field_defaults.items()
    )
