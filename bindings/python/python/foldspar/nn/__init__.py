"""The layers of networks, as functions. Modules stay PyTorch's, and are reached through `torch.compile`."""

from . import functional as functional
