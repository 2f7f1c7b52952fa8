from collections.abc import Callable
from functools import partial
from typing import Any

import recorder
import torch
from recorder import rand
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler as rates

case = partial(recorder.case, grad=False)
# The rows that each step looks up. Some repeat, and the last row is never used.
ROWS = torch.tensor([[0, 2, 0], [1, 1, 3], [2, 0, 3], [3, 3, 3], [0, 1, 2]])


def train(make: Callable[..., optim.Optimizer], sparse: bool = False) -> Callable[[Tensor, Tensor], Tensor]:
    def run(start: Tensor, rows: Tensor) -> Tensor:
        table = nn.Embedding.from_pretrained(start, freeze=False, sparse=sparse)
        optimizer = make(table.parameters(), lr=0.1)
        for step in rows:
            optimizer.zero_grad()
            (table(step).pow(2) + table(step[:1])).sum().backward()
            optimizer.step()
        return table.weight.detach()

    return run


optimizers: dict[str, Callable[..., optim.Optimizer]] = {
    "Sgd": optim.SGD,
    "Sgd with decay": partial(optim.SGD, weight_decay=0.1),
    "Sgd with momentum": partial(optim.SGD, momentum=0.9, dampening=0.3, weight_decay=0.1),
    "Sgd with nesterov": partial(optim.SGD, momentum=0.8, nesterov=True),
    "Adagrad": optim.Adagrad,
    "Adagrad with options": partial(
        optim.Adagrad, lr_decay=0.2, weight_decay=0.1, initial_accumulator_value=0.5, eps=0.01
    ),
    "Adam": optim.Adam,
    "Adam with options": partial(optim.Adam, betas=(0.7, 0.5), eps=0.01, weight_decay=0.1, amsgrad=True),
    "AdamW": optim.AdamW,
    "AdamW with options": partial(optim.AdamW, betas=(0.7, 0.5), eps=0.01, weight_decay=0.3, amsgrad=True),
    "RmsProp": optim.RMSprop,
    "RmsProp with momentum": partial(optim.RMSprop, alpha=0.8, eps=0.01, weight_decay=0.1, momentum=0.5),
    "RmsProp centered": partial(optim.RMSprop, alpha=0.8, centered=True),
    "RmsProp centered with momentum": partial(optim.RMSprop, alpha=0.8, centered=True, momentum=0.5),
}
for name, make in optimizers.items():
    case(name, train(make), rand(5, 2), ROWS)
case("Adam: f64", train(optim.Adam), rand(5, 2, dtype=torch.float64), ROWS)
case("sparse Sgd", train(optim.SGD, sparse=True), rand(5, 2), ROWS)
case("sparse Adagrad", train(partial(optim.Adagrad, lr_decay=0.2), sparse=True), rand(5, 2), ROWS)
case("sparse Adam", train(partial(optim.SparseAdam, eps=0.01), sparse=True), rand(5, 2), ROWS)


def clipped(clip: Callable[[list[nn.Parameter]], Tensor | None]) -> Callable[[Tensor, Tensor], list[Tensor]]:
    def run(table: Tensor, scale: Tensor) -> list[Tensor]:
        params = [nn.Parameter(table), nn.Parameter(scale)]
        (params[0][ROWS[0]] * params[1]).sum().backward()
        norm = clip(params)
        return [
            *(param.grad for param in params if param.grad is not None),
            torch.zeros(()) if norm is None else norm,
        ]

    return run


case("clip_grad_norm", clipped(lambda params: nn.utils.clip_grad_norm_(params, 0.5)), rand(4, 2), rand(2))
case(
    "clip_grad_norm: within",
    clipped(lambda params: nn.utils.clip_grad_norm_(params, 0.5)),
    rand(4, 2) / 50,
    rand(2) / 50,
)
case(
    "clip by the largest",
    clipped(lambda params: nn.utils.clip_grad_norm_(params, 0.5, "inf")),
    rand(4, 2),
    rand(2),
)
case(
    "clip_grad_value",
    clipped(lambda params: nn.utils.clip_grad_value_(params, 1)),
    rand(4, 2),
    torch.tensor([0.7, -0.2]),
)


def schedule(name: str, make: Callable[..., Any], *metrics: Tensor) -> None:
    def run(*metrics: Tensor) -> Tensor:
        optimizer = optim.SGD([nn.Parameter(torch.zeros(1))], lr=0.5)
        scheduler, seen = make(optimizer), []
        for step in range(12):
            seen.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            scheduler.step(*(metric[step].item() for metric in metrics))
        return torch.tensor(seen, dtype=torch.float64)

    case(name, run, *metrics)


def warm_up(optimizer: optim.Optimizer) -> rates.LRScheduler:
    parts = [rates.LinearLR(optimizer, 0.2, 1, 4), rates.CosineAnnealingLR(optimizer, 8)]
    return rates.SequentialLR(optimizer, parts, [4])


schedule("step", partial(rates.StepLR, step_size=5, gamma=0.3))
schedule("multi_step", partial(rates.MultiStepLR, milestones=[7, 2, 7], gamma=0.3))
schedule("exponential", partial(rates.ExponentialLR, gamma=0.8))
schedule("linear", partial(rates.LinearLR, start_factor=0.2, total_iters=5))
schedule("cosine", partial(rates.CosineAnnealingLR, T_max=8, eta_min=0.1))
schedule("cosine_restarts", partial(rates.CosineAnnealingWarmRestarts, T_0=3, T_mult=2, eta_min=0.1))
schedule("cosine_restarts of one length", partial(rates.CosineAnnealingWarmRestarts, T_0=5))
one_cycle = partial(rates.OneCycleLR, max_lr=0.5, total_steps=12, cycle_momentum=False)
schedule("one_cycle", one_cycle)
schedule(
    "one_cycle_with",
    partial(one_cycle, pct_start=0.5, anneal_strategy="linear", div_factor=5, final_div_factor=2),
)
schedule("then", warm_up)
metrics = torch.tensor([5, 4, 3.9, 4, 4, 4, 4, float("nan"), 2, 3, 3, 3])
schedule(
    "plateau", partial(rates.ReduceLROnPlateau, patience=1, threshold=0.1, cooldown=1, min_lr=0.002), metrics
)
schedule(
    "rising plateau",
    partial(rates.ReduceLROnPlateau, mode="max", factor=0.5, patience=0, threshold=0.5, threshold_mode="abs"),
    -metrics,
)
