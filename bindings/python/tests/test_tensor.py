"""Each program runs under `import torch` and under `import foldspar as torch`, and must do the same."""

from __future__ import annotations

import ast
import copy
import pickle
from collections.abc import Callable
from typing import Any

import numpy
import pytest
import torch
from programs import PROGRAMS as LONG_PROGRAMS
from support import allocated, assert_same

import foldspar

SETUP = """
x = torch.arange(12.).reshape(3, 4) / 2 - 2
y = torch.tensor([1., -2., 3., .5])
n = torch.tensor([[3, -7], [0, 5]])
i = torch.tensor([2, 0])
w = torch.tensor([1., 2., 3.], requires_grad=True)
"""

PROGRAMS = r"""
x + y, 2 - x, x * 3, 1 / y, x // y, x % y, 2 ** y, x ** 2, -x, +x, abs(x), x @ y, 7 // n.abs().add(1)
n & 6, 1 | n, n ^ n.T, ~n, n << 1, 64 >> n.abs(), n / 2, n + 1.5, n + True, x + 1j
x < y, x <= 0, 0 < x, x >= y, x == 1, x != y, x == None, x != "text"
x + numpy.float32(2), numpy.float64(2) * x, x.sum(numpy.int64(1)), x[numpy.int32(1)]
a = x; x += 1; x *= y; x -= 2; x /= 2; x **= 2; n //= 2; n %= 3; n |= 8; a is x, x, n
x[1], x[-1, 2], x[:, 1:3], x[::2, ::3], x[..., 0], x[None, :, None], x[5:], x[-9:10**30], x[()], x[...]
x[i], x[:, i], x[i, i], x[[0, 2], 1], x[x > 0], x[x[:, 0] > -1, 1:], x[[]], x[[True, False, True]], x[range(2)]
z = x.view(2, 3, 2); z[i - 1, :, i // 2], z[0, :, [1, 0]], z[..., [0]], z[z[..., 0] > 0, 1], z[:, None, i]
x[True], x[False], x[torch.tensor(1)], x[numpy.array([1, 0])], x[i.int()], x[:torch.tensor(2)]
x[0] = 7; x[1:, ::2] = y[:2]; x[i, i] = -1; x[x > 6] = 0; x[:, [3]] = torch.ones(3, 1); x[2] = y[None]; x
x[i] += 1; x[:, 0] *= 2; n[0] = 2.9; n[n < 1] = True; x[1] = x[2]; x[...] += 1; x, n
x[0].add_(1); x.T[1].mul_(2); x.view(-1)[5:7].zero_(); x.diagonal().fill_(9); x.split(1)[2].neg_(); x
v = x[1]; c = x.clone(); r = x.T.reshape(-1); x.add_(1); v, c, r
x[1:] += x[:-1].clone(); y.copy_(x[0]); x.transpose_(0, 1); y.unsqueeze_(0); x, y
a = x.data_ptr(); x.add_(1); x[0] = 2; x.data_ptr() == a, x[1].data_ptr() - a, x.clone().data_ptr() == a
x.shape, x.size(), x.size(-1), x.shape[1:], x.shape.numel(), x.ndim, len(x), x.T.stride(), x[1].storage_offset()
x.dtype, x.device, x.layout, x.is_contiguous(), x.T.is_contiguous(), x.element_size(), n.is_floating_point()
x.cpu() is x, x.to(x.device) is x, x.is_cpu, x.is_cuda, torch.device("cuda", 1), torch.device("cpu:0").index
x.contiguous() is x, x.to("cpu") is x, x.float() is x, x.add_(0) is x, x.to(torch.float32, copy=True) is x
x.long(), n.double(), x.bool(), x.half(), x.to(n), x.to("cpu", torch.int8), x.to(dtype=float), x.type(torch.int16)
x.sum(), x.sum(1), x.sum(dim=(0, 1), keepdim=True), x.mean(axis=0), x.std(1), x.var(0, False), x.var(correction=0)
x.max(), x.max(1), x.max(1).indices, torch.max(x, y), x.argmin(), y.sort(descending=True), y.topk(2).values
x.view(2, -1), x.view((12,)), x.reshape(x.T.shape), x.permute(1, 0), y.repeat(2, 1), y.expand(2, -1), x.flip(0, 1)
x.split(2, 1), x.split([1, 2]), x.chunk(2), x.unbind(), x.flatten(), x[None].squeeze(), x.roll(1, 0), list(x)
torch.cat([x, x], dim=1), torch.stack((y, y)), torch.where(x > 0, x, 0.), x.where(x > 0, y), torch.where(y > 0)
x.clamp(min=0), x.clamp(y - 1, y), torch.add(x, y, alpha=2), torch.mul(2, x), x.div(2, rounding_mode="floor")
torch.einsum("ij,j", x, y), torch.tensordot(x, x, 2), x.norm(), torch.norm(x, 1, dim=1), x.softmax(-1), x.mT
n.unique(return_counts=True), n.nonzero(), n.nonzero(as_tuple=True), torch.meshgrid(i, i, indexing="xy")
torch.linalg.vector_norm(x), torch.fft.rfft(y), torch.special.expit(y), torch.broadcast_shapes((2, 1), (3,))
torch.equal(x, x), torch.allclose(x, x + 1), torch.is_tensor(x), isinstance(x, torch.Tensor), 1 in x, reversed(y)
torch.zeros(2, 3), torch.ones((2,), dtype=torch.int32), torch.full((2,), 7), torch.eye(2), torch.linspace(0, 1, 3)
torch.arange(3), torch.arange(1, 2, .25), torch.zeros_like(n), x.new_ones(2), torch.ones(1, requires_grad=True)
torch.rand(2, 3).shape, torch.randn(2, dtype=torch.float64).dtype, torch.randint(5, 6, (2,)), torch.empty(0, 2)
torch.tensor(1), torch.tensor([True]), torch.tensor([[1, 2.5]]), torch.tensor([1j]), torch.tensor([[], []])
torch.tensor(range(3)), torch.tensor([y[0], y[1]]), torch.tensor([2**40 + 1]), torch.tensor([.1], dtype=torch.double)
torch.tensor(numpy.eye(2)), torch.tensor([numpy.int16(3)]), torch.Tensor([1, 2]), torch.Tensor(2, 0), n.new_tensor([1.])
a = numpy.zeros(2); torch.from_numpy(a).add_(1); torch.as_tensor(a)[0] = 5; torch.tensor(a).zero_(); a.tolist()
o = torch.zeros(3, 4); e = torch.empty(0); torch.add(x, 1, out=o) is o, o, torch.sum(x, 0, out=e), e
x.tolist(), n.tolist(), y[0].item(), int(y[2]), float(n[0, 0]), bool(y[0]), [5, 6, 7][i[0]], f"{y[3]:.2f} {i}"
str(x), repr(n.int()), str(w), str(w * 2), str(torch.ones(2000)), str(torch.empty(0, 2)), str(y.max(0))
[(f.eps, f.max, f.tiny) for f in map(torch.finfo, (torch.half, torch.bfloat16, torch.float, torch.double))]
torch.iinfo(torch.int8).min, torch.iinfo(torch.uint8).max, torch.device("cpu") == x.device, y.view(torch.int32)
[(copy.deepcopy(t), pickle.loads(pickle.dumps(t))) for t in (x.T, n > 0, w, y.bfloat16(), y[0], y[:0])]
x[[[0, 1], [1, 2]]], x[[slice(None), 0]], x[[i, i]], x[:, torch.newaxis], x.view(size=(2, 6)), x.view(dtype=torch.int32)
torch.LongTensor([1, 2]), torch.FloatTensor(0, 2), x.type(torch.IntTensor), isinstance(n, torch.LongTensor), isinstance(n, torch.FloatTensor)
x.type(), x.bfloat16().type(), x.char().type(), x.is_signed(), x.is_sparse, x.get_device(), n.float(memory_format=torch.contiguous_format)
torch.result_type(n, 1.5), torch.result_type(n.int(), i[0]), torch.result_type(1, 2), torch.promote_types(torch.int8, torch.uint8)
torch.atleast_2d(y), torch.atleast_2d(y, x), torch.cartesian_prod(i, i), torch.split(x, split_size_or_sections=2)
torch.asarray(y, copy=False).add_(1); torch.asarray(y, copy=True).add_(1); copy.copy(y).mul_(2); y, torch.asarray([1])
torch.max(x, 1, out=(torch.empty(0), torch.empty(0, dtype=torch.long))).values, torch.Tensor.add(x, 2), torch.add.__name__
class A: f = torch.relu\nA().f(x)
F = torch.nn.functional; F.relu(x), F.leaky_relu(x, .2), F.gelu(x, approximate="tanh"), F.softmax(x, dim=1), F.elu(x, 2., True), x
F = torch.nn.functional; F.cross_entropy(x[:2], i, y.abs(), label_smoothing=.1), F.mse_loss(x, -x, reduction="none"), F.nll_loss(x[:2], i, reduction="sum")
F = torch.nn.functional; F.linear(x, x, w), F.layer_norm(x, (4,)), F.pad(x, (1, 0), value=2), F.one_hot(i), F.normalize(x), F.dropout(x, training=False)
F = torch.nn.functional; z = x[None, None]; F.conv2d(z, z, padding="same"), F.max_pool2d(z, 2), F.avg_pool2d(z, 2), F.scaled_dot_product_attention(z, z, z, is_causal=True)
F = torch.nn.functional; z = x[None]; F.avg_pool2d(z, 2, stride=None), F.max_pool2d(z, 2, None, 1), F.softsign(y), F.softmin(y, 0), F.max_pool1d(x, 2, return_indices=True)
F = torch.nn.functional; F.threshold(y, 0., 1.), F.dropout2d(x[None, None], 0), F.triplet_margin_loss(x, x + 1, -x), F.interpolate(x[None, None], (2, 2), mode="bilinear", antialias=True)
numpy.sin(y), torch.tensor([1], pin_memory=False), torch.cuda.manual_seed_all(0), torch.finfo(torch.half).resolution, x.hsplit(2), x.hsplit([1])
copy.deepcopy(torch.Generator().manual_seed(3)).initial_seed(), torch.linalg.cholesky_ex(-torch.eye(2)).info, torch.linalg.qr(x[:0]), torch.linalg.svd(x[:0, :0])
torch.nn.functional.embedding(i, x.requires_grad_(), -1).sum().backward(); g = x.grad; del x.grad; g, x.grad
@torch.no_grad()\ndef f():\n try: yield w * (yield w * 2)\n except KeyError: yield w * 4\ng = f(); next(g), w * 2, g.send(3), g.throw(KeyError())
class F(torch.autograd.Function):\n forward = staticmethod(lambda a: (a * 2, a + 1))\n setup_context = staticmethod(lambda c, i, o: c.mark_non_differentiable(o[1]))\n backward = staticmethod(lambda c, g, h: g * 5)\na, b = F.apply(w); a.sum().backward(); w.grad, b
(w * w).sum().backward(); w.grad, w.is_leaf, w.grad_fn, (w * 2).is_leaf, (w * 2).grad_fn.name(), w.view(3).is_leaf
w.sum().backward(); g = w.grad; (w * 2).sum().backward(); g is w.grad, g
w.sum().backward(); w.grad.zero_(); w[0].backward(); a = w.grad.clone(); w.grad = None; w[1].backward(); a, w.grad
for _ in range(3):\n (w * w).sum().backward(); w.data -= .1 * w.grad; w.grad.data.zero_()\nw
for _ in range(3):\n (w * w).sum().backward()\n with torch.no_grad(): w -= .1 * w.grad; w[0] = 1\nw, w.grad
w.data = y[:3]; y.mul_(2); w.prod().backward(); w, w.grad
w.data = y; w.prod().backward(); w.grad
v = x[1].requires_grad_(); (v * v).sum().backward(); v.grad, x.requires_grad, v.is_leaf
v = x[1].requires_grad_(); v.as_strided((2, 2), (1, 1), 5).sum().backward(); v.grad
x.index_fill(0, torch.tensor([1, 1]), w[0]).sum().backward(); w.grad
z = torch.tensor([1 + 2j]).conj_physical(); z.is_conj(), z.detach().numpy().tolist()
z = w * 2; a, b = z.clone(), z[:]; torch.autograd.grad((z + 2 * a + 3 * b).sum(), [z, a, b]), w.clone().grad_fn.name()
z = w * 2; z[1:].mul_(w[:2]); z[0] = 5; z.sum().backward(); z, w.grad
z = torch.zeros(2, 3); z[0] = w; z[1] += w * w; z.sum().backward(); w.grad
z = w * 2; d = z.detach(); d.add_(1); z, d, z.clone().detach_(), w.requires_grad_(False)
z = w * 2; z.retain_grad(); (z * z).backward(torch.ones(3)); z.grad, w.grad
s = (w ** 3).sum(); (g,) = torch.autograd.grad(s, w, create_graph=True); g, torch.autograd.grad(g.sum(), w), w.grad
y.requires_grad = True; torch.autograd.grad([w.sum(), w.prod()], [w, y], allow_unused=True)
s = (w * w).sum(); s.backward(retain_graph=True); s.backward(); w.grad
with torch.no_grad():\n a = w * 2\n with torch.enable_grad(): b = w * 2\na, b, torch.no_grad()(lambda: w * 2)()
with torch.set_grad_enabled(False): a = torch.is_grad_enabled()\na, torch.is_grad_enabled()
class F(torch.autograd.Function):\n @staticmethod\n def forward(c, a, k): c.save_for_backward(a); return a * a * k\n @staticmethod\n def backward(c, g): return g * c.saved_tensors[0], None\nz = F.apply(w, 3); z.sum().backward(); z, w.grad
"""  # noqa: E501

FAULTS = r"""
x + "text"
x + torch.ones(5)
x @ x
x.sum(2)
x.sum("all")
x.sum(1, dim=1)
x.sum(wrong=1)
x.size(2)
x.view(5)
x.T.view(-1)
x.add()
torch.sin(1)
torch.cat([x, 1])
torch.zeros(-1)
torch.zeros(2.5)
torch.zeros(2, dtype="float32")
torch.zeros(2, device="nowhere")
torch.device("cuda:-1")
torch.device("cuda:0", 1)
torch.device(None)
torch.zeros(2 ** 40, 2 ** 40)
torch.zeros(2 ** 50)
x + 2 ** 70
x[2 ** 70]
x.sum(2 ** 70)
torch.Tensor.add(1, 2)
torch.asarray(x, dtype=torch.int8, copy=False)
torch.nn.functional.mse_loss(x, x, reduction="all")
x[3]
x[0, 0, 0]
x[1.5]
x[y]
x[[7]]
x[y > 0]
x[::-1]
x[0] = torch.ones(3)
x[0] = "text"
del x[0]
x.gather(0, torch.tensor([[9]]))
n += 0.5
n.mean()
y.expand(2, 4).add_(1)
x.item()
float(x)
bool(x)
len(x[0, 0])
list(x[0, 0])
[1][y[0]]
torch.tensor([[1], [1, 2]])
torch.tensor([1, [2]])
torch.tensor("text")
torch.tensor([None])
torch.tensor([300], dtype=torch.uint8)
a = []; a.append(a); torch.tensor(a)
n.requires_grad_()
(w * 2).requires_grad_(False)
w.add_(1)
w[0] = 1
x[0].requires_grad_().add_(1)
w.numpy()
w.grad = y
(w * 2).backward()
x.sum().backward()
s = (w * w).sum(); s.backward(); s.backward()
torch.autograd.grad(w.sum(), y.requires_grad_())
class F(torch.autograd.Function):\n forward = staticmethod(lambda c, a: a * 2)\n backward = staticmethod(lambda c, g: {}[0])\nF.apply(w).sum().backward()
torch.set_num_threads(0)
torch.set_default_dtype(torch.int32)
torch.rand(2, generator=3)
torch.zeros(2, generator=torch.Generator())
torch.Generator().manual_seed(2 ** 70)
torch.Generator().set_state(y)
torch.Generator().set_state(y.byte())
y.register_hook(print)
w.register_hook(lambda g: g[:1]); w.sum().backward()
w.register_hook(lambda g: {}[0]); w.sum().backward()
w.register_hook(lambda g: 1); w.sum().backward()
(w * 2).backward(y)
torch.autograd.backward([w.sum(), y.sum()])
torch.linalg.svd(y)
torch.linalg.svd(n)
torch.linalg.eigh(x)
x.hsplit(0)
n.byte().random_(0, 300)
torch.linalg.qr(x, "some")
torch.nn.functional.interpolate(x[None])
torch.nn.functional.dropout(x, 2)
torch.testing.assert_close(x, x + 1e-3)
torch.testing.assert_close([x], [x.double()])
"""  # noqa: E501


def run(program: str, library: Any) -> Any:
    """The value of the program's last expression."""
    names = {"torch": library, "numpy": numpy, "copy": copy, "pickle": pickle}
    body = ast.parse(SETUP + program.replace("\\n", "\n")).body
    last = body.pop() if isinstance(body[-1], ast.Expr) else None
    exec(compile(ast.Module(body, []), "program", "exec"), names)
    return (
        eval(compile(ast.Expression(last.value), "program", "eval"), names)
        if isinstance(last, ast.Expr)
        else None
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", PROGRAMS.strip().split("\n"))
def test_a_program_gives_pytorchs_result(program: str) -> None:
    assert_same(run(program, foldspar), run(program, torch))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", LONG_PROGRAMS)
def test_a_longer_program_gives_pytorchs_result(program: Callable[[Any], Any]) -> None:
    assert_same(program(foldspar), program(torch))


@pytest.mark.parametrize("program", FAULTS.strip().split("\n"))
def test_bad_input_raises_pytorchs_exception(program: str) -> None:
    with pytest.raises(Exception) as theirs:  # noqa: B017
        run(program, torch)
    with pytest.raises(theirs.type) as ours:
        run(program, foldspar)
    assert "a bug in foldspar" not in str(ours.value)


def test_an_error_names_the_call_and_what_would_fit() -> None:
    with pytest.raises(RuntimeError, match=r"^add: .*\[2\].*\[3\]"):
        foldspar.ones(2) + foldspar.ones(3)
    with pytest.raises(TypeError, match=r"(?s)^softmax: got \(Tensor, str\).*softmax\(Tensor self, int dim"):
        foldspar.ones(2).softmax("last")  # type: ignore[arg-type]


def test_aten_takes_pytorchs_own_arguments_and_names_what_it_lacks() -> None:
    aten = foldspar.ops.aten
    got = aten._to_copy.default(
        torch.ones(2), dtype=torch.int8, layout=torch.strided, device=torch.device("cpu")
    )
    assert_same(got, torch.ones(2, dtype=torch.int8))
    assert_same(aten.split(got, 1), torch.ops.aten.split(torch.ones(2, dtype=torch.int8), 1))
    assert not hasattr(aten, "no_such_operator") and not hasattr(aten.add, "no_such_overload")
    with pytest.raises(RuntimeError, match="add: got"):
        aten.add.Tensor("text")


def test_a_write_through_a_view_allocates_nothing_the_size_of_the_base() -> None:
    x = foldspar.zeros(1000, 1000)
    rows = list(x)
    foldspar.memory.reset_peak_stats()
    x[3] = 1
    rows[4].add_(2)
    assert foldspar.memory.stats()["max_allocated"] - allocated() < x.nbytes // 10
    assert (x.sum().item(), rows[3][0].item()) == (3000, 1)


def test_a_detached_tensor_does_not_keep_the_graph() -> None:
    w = foldspar.ones(100_000, requires_grad=True)
    before = allocated()
    loss = w.exp().exp().sum().detach()
    assert allocated() - before == loss.nbytes


def test_a_seed_repeats_the_random_numbers() -> None:
    draws = []
    for seed in 1, 1, 2:
        foldspar.manual_seed(seed)
        draws.append(foldspar.randn(4).tolist())
    assert draws[0] == draws[1] != draws[2]


def test_print_options_are_pytorchs() -> None:
    texts = []
    for library in foldspar, torch:
        library.set_printoptions(precision=2, threshold=5, edgeitems=1)
        texts.append(str(library.arange(9) / 7))
        library.set_printoptions(profile="default")
    assert texts[0] == texts[1] == "tensor([0.00,  ..., 1.14])"
