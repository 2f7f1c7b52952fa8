"""Calls of the operators for which PyTorch's own samples are missing, too large or too tame."""

from typing import Any

import torch
from programs import operator
from recorder import ints, rand

samples: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []


def add(names: str, /, *args: Any, **kwargs: Any) -> None:
    samples.extend((name, args, kwargs) for name in names.split())


x, row, counts, number = rand(2, 3), rand(3), ints(2, 3, low=1, high=9), rand()
image, waves = rand(2, 2, 2, 3), rand(2, 3, dtype=torch.complex64)

for d in 1, 2, 3:
    one, two, zero = [1] * d, [2] * d, [0] * d
    small = rand(1, 2, *[2, 2, 3][-d:])
    filters, bias = rand(2, 1, *[1, 2, 2][-d:]), rand(2)
    add(f"conv{d}d", small, filters, bias, two, one, one, 2)
    add(f"conv{d}d.padding", small, filters, None, one, "same", two, 2)
    add(f"conv_transpose{d}d" + ".input" * (d > 1), small, filters, bias, two, zero, [0] * (d - 1) + [1], 2)
    add(f"max_pool{d}d max_pool{d}d_with_indices", small, two, [], one, one, True)
    add(f"avg_pool{d}d", small, two, one, one, False, False)
    add(f"adaptive_avg_pool{d}d adaptive_max_pool{d}d" + f" _adaptive_avg_pool{d}d" * (d > 1), small, two)
    add(f"reflection_pad{d}d replication_pad{d}d", small, [1, 0] * d)
    add(f"upsample_nearest{d}d.vec _upsample_nearest_exact{d}d.vec", small, None, [1.7] * d)
    add(f"upsample_{['linear', 'bilinear', 'trilinear'][d - 1]}{d}d.vec", small, None, False, [1.4] * d)
    for is_transposed in False, True:
        options = two, zero, one, is_transposed, zero, 2
        add("convolution", small, filters, bias, *options)
        grad = rand(*operator("convolution")(small, filters, bias, *options).shape)
        add("convolution_backward", grad, small, filters, [2], *options, [True, True, True])
add("upsample_nearest1d", rand(1, 1, 4), [6], 1.7)
add("upsample_linear1d", rand(1, 1, 4), [6], False, 1.7)
add("upsample_nearest2d", image[:1], [3, 5])
for name in "upsample_bilinear2d", "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa":
    add(name, image[:1], [3, 2], False, 1.7, 0.8)
    add(f"{name}.vec", image[:1], [3, 2], True, None)
for mode in range(3):
    add("grid_sampler grid_sampler_2d", image[:1], rand(1, 2, 2, 2), mode, mode, mode == 1)
add("im2col", image[:1], [2, 2], [1, 1], [0, 1], [1, 2])
add("col2im", rand(1, 4, 2), [2, 3], [2, 2], [1, 1], [0, 1], [1, 2])
add("pixel_shuffle channel_shuffle", rand(1, 4, 1, 2), 2)
add("pixel_unshuffle", rand(1, 1, 2, 4), 2)

add("_adaptive_avg_pool2d_backward", rand(2, 2, 1, 2), image)
add("avg_pool2d_backward", rand(2, 2, 2, 2), image, [2, 2], [2, 2], [1, 1], False, False, None)
window = [2, 2], [1, 1], [0, 0], [1, 1], False
pooled, places = operator("max_pool2d_with_indices")(image, *window)
add("max_pool2d_with_indices_backward", pooled, image, *window, places)
for by_frequency in False, True:
    add("embedding_dense_backward", rand(2, 2, 2), torch.tensor([[2, 0], [1, 2]]), 4, 1, by_frequency)
for mask in [True, True, True], [True, False, False]:
    add("native_layer_norm_backward", rand(2, 3), x, [3], rand(2, 1), rand(2, 1), row, row, mask)
    stats = rand(1, 2), rand(1, 2)
    add("native_group_norm_backward", rand(1, 4, 2), rand(1, 4, 2), *stats, rand(4), 1, 4, 2, 2, mask)

affine, running = (rand(2), rand(2)), (rand(2), rand(2, low=0.5))
add("layer_norm native_layer_norm", image, [2, 3], x, x, 0.1)
add("rms_norm", x, [3], row)
add("group_norm", image, 2, *affine)
add("native_group_norm", image, *affine, 2, 2, 6, 1, 0.1)
for is_training in False, True:
    norm = image, *affine, *running, is_training, 0.3, 0.1
    add("batch_norm instance_norm", *norm, False)
    add("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional", *norm)
add("_native_batch_norm_legit.no_stats", image, *affine, True, 0.3, 0.1)
add("_native_batch_norm_legit_no_training", image, *affine, *running, 0.3, 0.1)
add("_weight_norm", x, rand(1, 3), 1)
add("_weight_norm", x, number, -1)

for name, gates in ("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1):
    cells = [[rand(2 * gates, 2), rand(2 * gates, 2), rand(2 * gates), rand(2 * gates)] for _ in range(2)]
    state: Any = [rand(2, 1, 2), rand(2, 1, 2)] if name == "lstm" else rand(2, 1, 2)
    add(f"{name}.input", rand(1, 3, 2), state, cells[0] + cells[1], True, 1, 0.0, False, True, True)
    add(
        f"{name}.input", rand(3, 1, 2), state, cells[0][:2] + cells[1][:2], False, 2, 0.5, False, False, False
    )
    add(f"{name}_cell", rand(1, 2), [part[0] for part in state] if name == "lstm" else state[0], *cells[0])
projected = [rand(8, 2), rand(8, 1), rand(1, 2)]
add(
    "lstm.input", rand(2, 1, 2), [rand(1, 1, 1), rand(1, 1, 2)], projected, False, 1, 0.0, False, False, False
)

heads = rand(1, 2, 2, 2), rand(1, 1, 3, 2), rand(1, 1, 3, 2)
add("scaled_dot_product_attention", *heads, x > 0, scale=0.3, enable_gqa=True)
add("scaled_dot_product_attention", *[rand(1, 1, 3, 2)] * 3, None, 0.0, True)
add("_safe_softmax", torch.tensor([[0.0, 1], [-torch.inf, -torch.inf]]), 1)
bags = rand(4, 2), torch.tensor([3, 0, 1, 3]), torch.tensor([0, 1, 1])
add("_embedding_bag _embedding_bag_forward_only embedding_bag", *bags, False, 1)
add("embedding_bag.padding_idx", *bags, False, 0, False, rand(4), False, 1)
add("embedding_bag.padding_idx", *bags, False, 1, False, None, False, -1)
add("diag_embed", x, 1, 2, 0)
add("embedding", x, torch.tensor([[1, 0, 1]]), 0)
add("bilinear", x, rand(2, 2), rand(2, 3, 2), rand(2))
add("_unique2 unique_consecutive", counts, return_inverse=True, return_counts=True)
add("einsum", "ij,kj->ki", [x, rand(2, 3)])
add("elu", x, 0.5, 2, 3)

add("_fft_r2c", x, [0, 1], 1, True)
add("_fft_r2c", x, [1], 2, False)
add("_fft_c2r", waves, [0, 1], 2, 5)
add("_fft_c2c", waves, [0, 1], 0, False)
add("fft_fft2 fft_ifft2 fft_fftn fft_ifftn fft_irfft2 fft_irfftn", waves, [3, 2], norm="ortho")
add("fft_rfft2 fft_rfftn", x, norm="forward")
add("stft", rand(2, 7), 4, 2, 3, row, True, None, True)
add("stft", rand(6), 4, onesided=False, return_complex=False)
add("view_as_real real imag conj _conj conj_physical _conj_physical mH angle", waves)
add("view_as_complex", rand(3, 2))

add("sym_size.int size.int sym_stride.int", x, -2)
add("sym_numel numel sym_storage_offset sym_is_contiguous alias detach lift_fresh lift_fresh_copy", x)
add("_assert_scalar", True, "holds")
add("_assert_async", number)
add("_assert_async.msg", number, "holds")
add("_assert_tensor_metadata", x, [2, 3], None, torch.float32)
add("sym_constrain_range sym_constrain_range_for_size", 4, min=2, max=9)
add("resize_", x, [2, 2])
add("atan2.out add.out", x, row, out=torch.empty(0))
add("atan2.out", x, row, out=torch.zeros(2, 3))
add("sub.Tensor", 0.1, x.double())
add("pow_.Scalar", x, 2)
add("pow_.Tensor floor_divide_.Tensor float_power_.Tensor ldexp_", x.abs().double(), row)
add("float_power_.Scalar", x.double(), 2)
add("__iand__.Tensor", counts, counts + 1)
add("normal_ uniform_ bernoulli_.float", x)
add("clone contiguous _to_copy zeros_like", image, memory_format=torch.channels_last)

unit = torch.tensor([-0.7, 0.0, 0.4, 0.9])
add("absolute arccos arcsin arcsinh arctan arctanh asin asinh atan atanh deg2rad erfinv expm1 log1p", unit)
add("negative positive rad2deg sign signbit sinh tan tanh special_erf special_erfc special_erfinv", unit)
add("special_exp2 special_expit special_expm1 special_i0 special_log1p special_logit special_sinc", unit)
add("arccosh special_digamma special_gammaln", unit + 2)
add("ceil fix floor frac round trunc gelu hardswish leaky_relu log_sigmoid zero norm.Scalar", x * 2)
add("adjoint numpy_T argsort sort uniform exponential normal_functional", x)
add("gelu", x, approximate="tanh")
add("sort.stable argsort.stable", counts, stable=True, dim=0, descending=True)
add("isinf isneginf isposinf", torch.tensor([-torch.inf, 0, torch.inf, torch.nan]))
for name in "greater", "greater_equal", "less", "less_equal", "not_equal", "__and__", "__or__", "__xor__":
    add(f"{name}.Tensor", counts, counts[0])
    add(f"{name}.Scalar", counts, int(counts[0, 0]))
add("ge.Scalar gt.Scalar le.Scalar lt.Scalar isin.Tensor_Scalar", counts, int(counts[0, 0]))
add("bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar __lshift__.Scalar __rshift__.Scalar", counts, 2)
add("bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor_Scalar", counts, 2)
add("__lshift__.Tensor __rshift__.Tensor multiply.Tensor arctan2 kron copy", counts, counts[:1])
add("float_power.Tensor_Scalar floor_divide.Scalar fmod.Scalar true_divide.Scalar", counts - 4, 3)
add("xlogy.Scalar_Other clamp_min clamp_max clamp clip", x, 0.5)
add("pow.Scalar remainder.Scalar_Tensor xlogy.Scalar_Self normal.float_Tensor", 2.5, counts.float())
add("div.Scalar_mode", counts - 4, 3, rounding_mode="floor")
add("rsub.Scalar", counts, 2, 3)
add("clamp clip", counts, 2.5, 6)
add("clamp.Tensor clip.Tensor", x, None, row)
add("where", x > 0)
add("where.Scalar", x > 0, 1, 0.5)
add("where.ScalarSelf", x > 0, 1, row)
add("where.ScalarOther", x > 0, counts, 0.5)
add("bucketize.Scalar", 0.4, unit, right=True)
add("searchsorted.Scalar", unit, 0.3, side="right")
add("is_nonzero", number)
add("fill.Tensor", counts, number)

add("type_as to.other", counts, x)
add("to.device", x, torch.device("cpu"), torch.int32)
add("to.dtype_layout", x, dtype=torch.float32, layout=torch.strided, copy=True)
add("to.dtype", x, torch.bfloat16)
add("_reshape_alias", x, [3, 2], [2, 1])
add("chunk unsafe_chunk split.Tensor unsafe_split.Tensor tensor_split.sections", x, 2, -1)
add("split.sizes split_with_sizes unsafe_split_with_sizes split_with_sizes_copy", x, [2, 0, 1], 1)
add("tensor_split.indices", x, [2, 1, 9], 1)
add("movedim.int moveaxis.int swapaxes swapdims transpose_", image, 0, 2)
add("moveaxis.intlist", image, [0, 1], [3, 0])
add("narrow", x, 1, -2, 2)
add("slice_scatter", x, rand(2, 2), 1, None, None, 2)
add("concat concatenate", [x, counts], 1)
add("meshgrid", [row, unit])
add("rot90", x, -1)
for indices in [None, torch.tensor([2, -3])], [torch.tensor([[1], [0]]), torch.tensor([2, 1])]:
    add("index.Tensor _unsafe_index.Tensor", x, indices)
    add("_unsafe_index_put index_put_", x, indices, rand(2), True)
add("index.Tensor", x, [x > 0])
add("index_put", x, [x > 0], number)
add("index_put index_put_", image, [None, torch.tensor([[True, False], [False, True]])], row)
add("index_put", x, [torch.tensor([True, True])], rand(2, 3))
add("addmv", rand(2), x, row, beta=2, alpha=3)
add("addmv", number, x, row)
add("matrix_power", rand(2, 2), 3)
add("renorm", x, 2, 0, 1.5)
add("nll_loss", x, torch.tensor([2, 0]), row.abs())
add("triplet_margin_loss", x, rand(2, 3), rand(2, 3), 3.0)
add("bernoulli.p", x, 0.5)
add("rand", [2, 3], dtype=torch.float64)
add("randperm", 5)
for is_training in False, True:
    add("dropout dropout_ feature_dropout native_dropout", image, 0.5, is_training)

for is_training in False, True:
    add("alpha_dropout feature_alpha_dropout", image, 0.5, is_training)
    add("rrelu", x, 0.2, 0.3, is_training)
add("sgn", torch.cat([waves, waves * 0]))
add("subtract.Scalar multiply.Scalar divide.Scalar", x, 2)
add("divide.Scalar_mode", x, 0.3, rounding_mode="floor")
add("divide.Tensor_mode", x, row, rounding_mode="trunc")
add("_shape_as_tensor var_mean std_mean msort", x)
add("special_softmax special_log_softmax", x, 1)
add("special_logsumexp frobenius_norm.dim", x, [1])
add("row_stack", [x, row])
add("cartesian_prod", [row, rand(2)])
add("ger", row, rand(2))
add("linalg_matmul", x, row)
add("addbmm", row, rand(2, 2, 2), rand(2, 2, 3), beta=2, alpha=3)
add("unique_dim", torch.tensor([[2, 1], [0, 3], [2, 1]]), 0, True, True, True)
add("quantile", x, torch.tensor([0.2, 1.0]), 1)
add("quantile.scalar", x, 0.4, interpolation="nearest")
add("masked_scatter", x, row > row.min(), rand(5))
add("view.dtype", x, torch.int32)
add("view.dtype", counts[:, :1], torch.uint8)
add("view.dtype", ints(2, 4, low=0, high=9).to(torch.uint8), torch.int32)
add("_grouped_mm", rand(3, 4), rand(3, 4, 4), torch.tensor([2, 2, 3], dtype=torch.int32))
some = torch.tensor([[True, False], [True, True]])
for accumulate in False, True:
    for values in rand(3, 3), rand(2, 1, 3), rand(2, 3, 1):
        add("index_put", image, [None, some], values, accumulate)

add("grid_sampler_3d", rand(1, 1, 2, 2, 2), rand(1, 1, 2, 2, 3), 0, 0, False)
add("affine_grid_generator", rand(2, 2, 3), [2, 1, 1, 3], True)
add("affine_grid_generator", rand(1, 3, 4), [1, 1, 2, 2, 3], False)
add("max_unpool2d", rand(2, 1, 2), torch.tensor([[[0, 3]], [[5, 2]]]), [2, 4])
add("max_unpool3d", rand(1, 1, 1, 2), torch.tensor([[[[9, 3]]]]), [2, 2, 4], [2, 2, 2], [0, 0, 0])
for kind in "hann", "hamming", "blackman", "bartlett", "kaiser":
    add(f"{kind}_window", 6)
    add(f"{kind}_window.periodic", 5, False, dtype=torch.float64)
    add(f"{kind}_window.periodic", 1, True)
add("hamming_window.periodic_alpha kaiser_window.beta", 4, True, 0.6)
add("hamming_window.periodic_alpha_beta", 4, False, 0.6, 0.3)
for n in 4, 5:
    add("fft_fftfreq fft_rfftfreq", n, 0.5)
add("fft_fftshift fft_ifftshift", x)
add("istft", rand(2, 3, 3, dtype=torch.complex64), 4, 2, 3, row.abs() + 1)
add("istft", rand(3, 2, dtype=torch.complex64), 4, 1, None, None, False, True, True, 7)
add("istft", rand(4, 3, dtype=torch.complex64), 4, 2, None, None, True, False, False, 3, True)

# The first needs its rows swapped.
squares = torch.stack([torch.tensor([[0.0, 2, 1], [1, 0, 3], [4, 1, 0]]), rand(3, 3) - 4 * torch.eye(3)])
add("linalg_inv inverse linalg_inv_ex linalg_det det _linalg_det", squares)
add("linalg_slogdet slogdet _linalg_slogdet logdet", squares)
add("linalg_det linalg_slogdet", torch.tensor([[1.0, 2, 3], [2, 4, 6], [0, 0, 1]]))
for sides in row, x, rand(3, 2):
    add("linalg_solve linalg_solve_ex _linalg_solve_ex", squares, sides)
add("linalg_solve", squares, x[:1], left=False)
for upper in False, True:
    add("linalg_solve_triangular", squares[1], rand(3, 3), upper=upper, left=upper, unitriangular=upper)
add("_linalg_check_errors", torch.zeros(2, dtype=torch.int32), "linalg.inv", is_matrix=False)
for order in 1, -1, torch.inf, -torch.inf:
    add("linalg_matrix_norm linalg_norm", x, order)
add("linalg_matrix_norm.str_ord linalg_norm.ord_str", x, "fro")

tokens, attention = rand(2, 3, 4), (4, 2, rand(12, 4), rand(12), rand(4, 4), rand(4))
layer = *(rand(4) for _ in range(4)), rand(3, 4), rand(3), rand(4, 3), rand(4)
padding = torch.tensor([[False, False, True], [False, True, False]])
for kind, hidden in (None, None), (0, torch.ones(3, 3).bool().triu(1)), (1, padding):
    sources = tokens, tokens.cos(), tokens.sin()
    add("_native_multi_head_attention", *sources, *attention, hidden, kind != 0, kind == 1, kind)
    add(
        "_transformer_encoder_layer_fwd", tokens, *attention, kind == 0, kind == 1, 1e-5, *layer, hidden, kind
    )

flash, heads = (
    "_scaled_dot_product_flash_attention_for_cpu",
    (rand(1, 2, 2, 2), rand(1, 1, 3, 2), rand(1, 1, 3, 2)),
)
# As the recorder will round them.
heads = tuple(head.round(decimals=2) for head in heads)
for is_causal, mask in (True, None), (False, torch.tensor([[0, -torch.inf, 1], [-torch.inf] * 3])):
    add(flash, *heads, 0.0, is_causal, attn_mask=mask)
    results = operator(flash)(*heads, 0.0, is_causal, attn_mask=mask)
    add(f"{flash}_backward", rand(1, 2, 2, 2), *heads, *results, 0.0, is_causal, attn_mask=mask)
add("normal.float_float", 2.0, 0.0, [3])
add("logit", x.sigmoid(), 0.6)
add("addmm", waves[:, :2], waves, waves.T, beta=1 + 2j, alpha=3j)
add("linspace logspace", 2.7, 0.5, 6, dtype=torch.int64)

tall = rand(3, 2)
definite = tall @ tall.T + torch.eye(3)
add("linalg_cholesky linalg_cholesky_ex linalg_eigh linalg_eigvalsh", definite)
add("cholesky_solve", tall, torch.linalg.cholesky(definite))
add("linalg_qr linalg_svd linalg_svdvals svd pinverse cov corrcoef diagflat", tall)
add("linalg_pinv.atol_rtol_float linalg_matrix_rank.atol_rtol_float", tall)
add("linalg_pinv linalg_matrix_rank", tall, 0.01)
add("linalg_lstsq", tall, row, driver="gelsd")
add("linalg_multi_dot block_diag", [x, tall])
add("trapezoid.dx trapz.dx", x, dx=0.5)
add("trapezoid.x trapz.x", x, row)
add("hsplit.int vsplit.int", rand(2, 2), 2)
add("dsplit.int", image[:1], 2)
add("hsplit.array vsplit.array dsplit.array", rand(2, 2, 2), [1])
add("fill_diagonal_", rand(5, 2), 7, True)
add("random", x)
add("random.to", counts, 1)
add("random.from", counts, 4, 5)
