"""A tensor runtime with PyTorch's spelling, which shares memory with PyTorch, TensorFlow, JAX and NumPy.

>>> import foldspar as torch
>>> x = torch.tensor([1.0, 2.0], requires_grad=True)
>>> (x * x).sum().backward()
>>> x.grad
tensor([2., 4.])
"""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from . import _methods as _methods
from . import _native
from . import autograd as autograd
from . import comm as comm
from . import cuda as cuda
from . import fold as fold
from . import memory as memory
from . import nn as nn
from . import ops as ops
from . import testing as testing
from ._adopt import adopt as adopt
from ._adopt import move as move
from ._creation import *  # noqa: F403
from ._devices import *  # noqa: F403
from ._exchange import convert as convert
from ._exchange import from_dlpack as from_dlpack
from ._files import *  # noqa: F403
from ._functions import *  # noqa: F403
from ._model import Model as Model
from ._native import Tensor as Tensor
from ._native import is_grad_enabled as is_grad_enabled
from ._operators import *  # noqa: F403
from ._random import *  # noqa: F403
from ._settings import *  # noqa: F403
from ._types import *  # noqa: F403
from .autograd import enable_grad as enable_grad
from .autograd import inference_mode as inference_mode
from .autograd import no_grad as no_grad
from .autograd import set_grad_enabled as set_grad_enabled

newaxis = None
__version__ = _native.VERSION
