"""What `torch.jit.script` is told, since it cannot compile a call to a kernel."""

from typing import Any, NoReturn


def refusal(name: str) -> TypeError:
    return TypeError(
        f"torch.jit.script cannot compile softmaxkit.torch.{name}, because TorchScript cannot call Python or its "
        "kernels; use torch.jit.trace, torch.export or torch.compile"
    )


def refuse_scripting(function: Any) -> None:
    """Make scripting this function, or any caller of it, fail with the cause."""

    def refuse() -> NoReturn:
        raise refusal(function.__name__)

    function.__prepare_scriptable__ = refuse
