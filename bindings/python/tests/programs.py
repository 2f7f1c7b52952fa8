"""Programs in the style of PyTorch's tutorials and its users' code.

Each takes the library, and returns what it found. The libraries draw different random numbers, so data
comes from `noise`.
"""

from __future__ import annotations

import io
import math
from typing import Any

import numpy


def noise(torch: Any, *shape: int) -> Any:
    return torch.tensor(numpy.random.default_rng(shape).normal(size=shape).tolist())


def tensor_basics(torch: Any) -> Any:
    x = torch.from_numpy(numpy.array([[1, 2], [3, 4]]))
    t = torch.ones(4, 4)
    t[:, 1] = 0
    out = torch.rand_like(t)
    torch.matmul(t, t.T, out=out)
    n = t.numpy()
    t.add_(5)
    lines = f"{t.shape} {t.dtype} {t.device} {t[..., -1]} {t.sum().item():.1f} {torch.ones_like(x)}"
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return lines, out, n.tolist(), torch.cat([t, t], dim=1).to(device).cpu(), t.new(2, 0), t.new([1, 2])


def polynomial_fit_with_a_function(torch: Any) -> Any:
    class Legendre(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, input: Any) -> Any:
            ctx.save_for_backward(input)
            return 0.5 * (5 * input**3 - 3 * input)

        @staticmethod
        def backward(ctx: Any, grad_output: Any) -> Any:
            (input,) = ctx.saved_tensors
            return grad_output * 1.5 * (5 * input**2 - 1)

    torch.set_default_device("cpu")
    x = torch.linspace(-math.pi, math.pi, 200, dtype=torch.float)
    a, b, c, d = weights = [torch.full((), value, requires_grad=True) for value in (0.0, -1.0, 0.0, 0.3)]
    for _ in range(20):
        loss = (a + b * Legendre.apply(c + d * x) - torch.sin(x)).pow(2).sum()
        loss.backward()
        with torch.no_grad():
            for weight in weights:
                weight -= 5e-5 * weight.grad
                weight.grad = None
    torch.set_default_device(None)
    return weights, f"{loss.item():.2f}", torch.get_default_device()


def functions_are_checked_and_differentiated_twice(torch: Any) -> Any:
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any, slope: float) -> Any:
            ctx.save_for_backward(result := x.exp())
            ctx.slope = slope
            return result, "a note"

        @staticmethod
        def backward(ctx: Any, grad: Any, _: None) -> Any:
            return grad * ctx.saved_tensors[0] * ctx.slope, None

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx: Any, grad: Any) -> Any:
            return grad * 7

    x, derive = noise(torch, 3).double().requires_grad_(), torch.autograd.functional
    checks = [
        torch.autograd.gradcheck(lambda *args: Exp.apply(*args)[0], (x, k), raise_exception=False)
        for k in (1, 2)
    ]
    y = x.clone()
    is_same = Double.apply(y) is y
    y.sum().backward()
    second = derive.hessian(lambda x: Exp.apply(x, 1)[0].prod(), x)
    first = derive.jacobian(lambda a, b: (a * b.sum(), b), (x, x[:2]))
    return checks, is_same, y, x.grad, second, first, Exp.apply(x, 1)


def hooks_see_and_change_gradients(torch: Any) -> Any:
    seen: list[Any] = []
    w = torch.tensor([1.0, 2.0], requires_grad=True)
    h = w * 3
    h.retain_grad()
    h.register_hook(seen.append)
    handle = w.register_hook(lambda grad: grad.clamp(max=10))
    torch.autograd.backward([(h * h).sum(), h], [None, torch.ones(2)], retain_graph=True)
    handle.remove()
    with h.register_hook(lambda grad: grad * 2):
        h.sum().backward(retain_graph=True)
    orphan = torch.ones(2, requires_grad=True) * 2
    orphan.register_hook(seen.append)
    orphan.prod().backward()
    return seen, w.grad, h.grad, h.retains_grad, w.retains_grad, torch.autograd.grad(h.sum(), w)


def a_pass_for_some_inputs_adds_to_the_retained_gradients_on_its_way(torch: Any) -> Any:
    w, v = (torch.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    h, aside = w * 2, v * 3
    loss = (h * h + aside).sum()
    for tensor in h, aside, loss:
        tensor.retain_grad()
    h.register_hook(lambda grad: grad * 10)
    first = torch.autograd.grad(loss, w, retain_graph=True)
    after_grad = h.grad.clone(), w.grad
    loss.backward(inputs=[w], retain_graph=True)
    loss.backward(inputs=[h], retain_graph=True)
    second = torch.autograd.grad(loss, h, retain_graph=True)
    torch.autograd.grad(loss, h)
    return first, after_grad, second, h.grad, aside.grad, loss.grad, w.grad, v.grad


def a_frozen_leaf_keeps_its_hooks_and_its_graphs(torch: Any) -> Any:
    w = torch.tensor([1.0, 2.0], requires_grad=True)
    w.register_hook(lambda grad: grad * 10)
    early, late = (w * 2).sum(), (w * 3).sum()
    w.requires_grad_(False)
    early.backward()
    while_frozen = w.grad, (w * 2).requires_grad
    w.requires_grad_(True)
    (late + w.sum()).backward()
    thawed = w.grad.clone()
    w.requires_grad_(False).unsqueeze_(0)
    w.grad = None
    w.requires_grad_(True).sum().backward()
    return while_frozen, thawed, w.grad


def character_model_from_scratch(torch: Any) -> Any:
    F = torch.nn.functional
    pairs = torch.tensor([[0, 1], [1, 2], [2, 0], [1, 1], [2, 3]])
    counts = torch.zeros((4, 4), dtype=torch.int32)
    for a, b in pairs:
        counts[a, b] += 1
    p = (counts + 1).float()
    p /= p.sum(1, keepdims=True)
    table, w = parameters = noise(torch, 4, 3), noise(torch, 3, 4)
    for parameter in parameters:
        parameter.requires_grad = True
    for rate in 10 ** torch.linspace(-2, -1, 3):
        h = table[pairs[:, 0]].view(-1, 3)
        h = torch.tanh((h - h.mean(0, keepdim=True)) / h.std(0, keepdim=True))
        loss = F.cross_entropy(h @ w, pairs[:, 1]) + 0.01 * (w**2).mean()
        for parameter in parameters:
            parameter.grad = None
        loss.backward()
        for parameter in parameters:
            parameter.data += -rate * parameter.grad
    return -p[torch.arange(4), pairs[:4, 1]].log().mean(), parameters, F.one_hot(pairs, num_classes=4).float()


def generators_keep_their_own_sequences(torch: Any) -> Any:
    def draw(g: Any) -> Any:
        return [
            torch.randn(2, generator=g).tolist(),
            torch.randint(0, 1000, (3,), generator=g).tolist(),
            torch.randperm(9, generator=g).tolist(),
            torch.multinomial(torch.ones(50), num_samples=3, replacement=True, generator=g).tolist(),
            torch.empty(2).uniform_(-1, 1, generator=g).tolist(),
            torch.empty(4).random_(3, 900, generator=g).tolist(),
        ]

    default = torch.manual_seed(5)
    before, g = torch.get_rng_state(), torch.Generator().manual_seed(5)
    first, state, second = draw(g), g.get_state(), draw(g)
    is_untouched = torch.equal(before, torch.get_rng_state())
    repeats = [
        draw(None) == first,
        draw(default) == second,
        draw(torch.Generator().set_state(state)) == second,
    ]
    torch.set_rng_state(before)
    seeds = g.initial_seed(), torch.initial_seed(), torch.Generator().initial_seed()
    return first == second, is_untouched, repeats, draw(None) == first, seeds, g.device


def doubles_by_default(torch: Any) -> Any:
    torch.set_default_dtype(torch.float64)
    try:
        n = torch.arange(3)
        made = [torch.tensor([0.1]), torch.tensor([1j]), torch.Tensor([1]), torch.zeros(1), torch.eye(2)]
        made += [
            torch.arange(0, 1, 0.3),
            torch.linspace(0, 1, 3),
            torch.full((1,), 0.1),
            torch.hann_window(4),
        ]
        made += [n / 3, n * 0.1, n.sqrt(), n + 1j, n.float() * 0.1, torch.where(n > 0, 0.1, 0.2)]
        made += [torch.fft.fft(n), torch.fft.irfft(n), torch.fft.rfft(n.float())]
        return made, str(made[:-3]), torch.randn(1).dtype, torch.get_default_dtype(), torch.finfo().eps
    finally:
        torch.set_default_dtype(torch.float32)


def checkpoint_and_resume(torch: Any) -> Any:
    weight, file = noise(torch, 2, 3).requires_grad_(), io.BytesIO()
    torch.save(
        {"epoch": 3, "weights": [weight, weight.T.detach()], "shape": weight.shape, "best": None}, file
    )
    file.seek(0)
    return list(torch.load(file, map_location="cpu", weights_only=True).items())


def attention_with_sampling_masks(torch: Any) -> Any:
    F = torch.nn.functional
    batch, time, heads = 2, 4, 2
    angles = torch.arange(time).unsqueeze(1) * torch.exp(torch.arange(0, 6, 2) * -(math.log(100.0) / 6))
    x = noise(torch, batch, time, 6)
    x[..., 0::2] += torch.sin(angles)
    q, k, v = (
        part.view(batch, time, heads, -1).transpose(1, 2) for part in (x @ noise(torch, 6, 18)).chunk(3, -1)
    )
    scores = (q @ k.transpose(-2, -1)) * k.size(-1) ** -0.5 / 4
    scores = scores.masked_fill(torch.tril(torch.ones(time, time)) == 0, float("-inf"))
    logits = (F.softmax(scores, dim=-1) @ v).transpose(1, 2).contiguous().view(batch, time, -1)[:, -1, :]
    logits[logits < torch.topk(logits, 4)[0][:, [-1]]] = -float("Inf")
    ordered, indices = torch.sort(logits, descending=True)
    dropped = torch.cumsum(F.softmax(ordered, dim=-1), dim=-1) > 0.8
    dropped[..., 1:] = dropped[..., :-1].clone()
    dropped[..., 0] = 0
    divergence = F.kl_div(x[0].log_softmax(-1), x[1].softmax(-1), reduction="batchmean")
    return logits, dropped.scatter(1, indices, dropped), divergence


def principal_components_and_least_squares(torch: Any) -> Any:
    x, y = noise(torch, 20, 4).double(), noise(torch, 20).double()
    u, s, vh = torch.linalg.svd(x - x.mean(0), full_matrices=False)
    values, vectors = torch.linalg.eigh(torch.cov(x.T))
    q, r = torch.linalg.qr(x)
    fits = [torch.linalg.lstsq(x, y).solution, torch.linalg.pinv(x) @ y, torch.linalg.solve(r, q.T @ y)]
    torch.testing.assert_close(s**2 / 19, values.flip(0))
    norms = torch.linalg.norm(x, 2), torch.norm(x, "nuc"), torch.linalg.matrix_rank(x[:, [0, 1, 1]])
    return (u * s) @ vh, vectors.abs(), q, r, fits, norms, torch.corrcoef(x.T), torch.svd(x).V.abs()


def gaussian_process(torch: Any) -> Any:
    x, scale = (
        torch.linspace(0, 3, 6).double()[:, None],
        torch.tensor(0.7, dtype=torch.double, requires_grad=True),
    )
    kernel = torch.exp(-(torch.cdist(x, x) ** 2) / scale)
    try:
        torch.linalg.cholesky(-kernel)
    except torch.linalg.LinAlgError:
        kernel = kernel + 1e-2 * torch.eye(6)
    lower = torch.linalg.cholesky(kernel)
    loss = 0.5 * (x.sin().T @ torch.cholesky_solve(x.sin(), lower)).squeeze() + lower.diagonal().log().sum()
    loss.backward()
    return loss, scale.grad, torch.linalg.matrix_power(kernel, -1), torch.trapezoid(x[:, 0] ** 2, x[:, 0])


def clustering(torch: Any) -> Any:
    points = noise(torch, 30, 2)
    centres = points[:3].clone()
    for _ in range(3):
        labels = (points[:, None] - centres[None]).norm(dim=-1).argmin(dim=1)
        sums = torch.zeros_like(centres).index_add_(0, labels, points)
        centres = sums / torch.bincount(labels, minlength=3).clamp(min=1).unsqueeze(1)
    distances = torch.cdist(centres, centres).fill_diagonal_(torch.inf)
    closest = torch.unravel_index(distances.triu().nan_to_num(posinf=0).argmax(), distances.shape)
    return centres, labels.unique(return_counts=True), closest, torch.block_diag(*centres.vsplit(3))


def image_pipeline(torch: Any) -> Any:
    F = torch.nn.functional
    image, mean, var = noise(torch, 2, 2, 6, 6).requires_grad_(), torch.zeros(3), torch.ones(3)
    x = F.batch_norm(F.conv2d(image, noise(torch, 3, 2, 3, 3), padding=1), mean, var, training=True)
    x, places = F.max_pool2d(F.relu(x), 2, return_indices=True)
    resized = [
        F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear", "bicubic", "area")
    ]
    grid = F.affine_grid(noise(torch, 2, 2, 3), x.size(), align_corners=False)
    patches = F.fold(F.unfold(F.grid_sample(x, grid, align_corners=False), 2), (3, 3), 2)
    loss = F.margin_ranking_loss(patches.flatten(), F.instance_norm(x).flatten(), torch.ones(54), margin=1.0)
    loss.backward()
    return resized, places, mean, var, image.grad, F.adaptive_max_pool2d(x, 1), F.interpolate(x[0], size=5)


def spectrogram(torch: Any) -> Any:
    wave, window = torch.sin(torch.arange(64) / 3), torch.hann_window(16)
    spectrum = torch.stft(wave, 16, 4, window=window, return_complex=True)
    return spectrum.abs(), torch.istft(spectrum, 16, 4, window=window), torch.fft.rfftfreq(16)


PROGRAMS = [value for value in list(globals().values()) if callable(value) and value not in (noise, Any)]
