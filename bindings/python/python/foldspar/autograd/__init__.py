"""Gradients, with PyTorch's spelling."""

from . import functional
from ._engine import backward, grad
from ._function import Function
from ._gradcheck import gradcheck
from ._modes import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]
