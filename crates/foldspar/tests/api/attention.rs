use foldspar::ErrorKind;
use foldspar::prelude::*;

use crate::support::golden::golden;
use crate::support::{assert_error, assert_fused, case_count};

fn attend([q, k, v]: [&Tensor; 3], options: AttentionOptions) -> Result<Tensor> {
    q.scaled_dot_product_attention_with(k, v, options)
}

#[test]
fn attention_is_pytorchs() {
    use AttentionOptions as Options;
    golden!("attention",
        "plain" => |q, k, v| q.scaled_dot_product_attention(k, v),
        "causal" => |q, k, v| attend([q, k, v], Options::new().is_causal(true).scale(0.3)),
        "masked" => |q, k, v, mask| attend([q, k, v], Options::new().attn_mask(mask.clone())),
        "grouped" => |q, k, v| attend([q, k, v], Options::new().enable_gqa(true)),
    );
}

#[test]
fn the_fused_kernel_agrees_with_f64_on_random_shapes_and_options() -> Result<()> {
    for seed in 0..case_count(16) {
        let mut random = fastrand::Rng::with_seed(seed);
        manual_seed(seed);
        let [batch, groups, run] = [(); 3].map(|_| random.usize(1..3));
        let [queries, keys, width, value_width] = [150, 90, 20, 20].map(|most| random.usize(1..most));
        // Split from a projection, as in a model, or with every row strided.
        let make = |heads: usize, length: usize, width: usize| match seed % 3 {
            0 => Tensor::randn([batch, width, heads, length]).permute([0, 2, 3, 1]),
            _ => Tensor::randn([batch, length, heads, width]).transpose(1, 2),
        };
        let inputs = [
            make(groups * run, queries, width)?,
            make(groups, keys, width)?,
            make(groups, keys, value_width)?,
        ];
        let mut options = AttentionOptions::new().enable_gqa(true).is_causal(seed & 1 != 0);
        options.dropout_p = if seed & 2 != 0 { 0.3 } else { 0.0 };
        options.attn_mask = (seed & 4 != 0).then_some(Tensor::rand([batch, 1, queries, keys]).lt(0.6)?);
        assert_fused(&format!("seed {seed}"), &inputs, &|x| {
            manual_seed(seed);
            attend([&x[0], &x[1], &x[2]], options.clone())
        })?;
    }
    Ok(())
}

#[test]
fn dropout_zeroes_its_share_of_the_weights_and_scales_the_rest() -> Result<()> {
    manual_seed(0);
    let (x, positions) = (Tensor::zeros([64, 1])?, Tensor::arange(0, 64, 1)?);
    let identity = positions.unsqueeze(1).eq(&positions).to(DType::F32)?;
    let weights = attend([&x, &x, &identity], AttentionOptions::new().dropout_p(0.75))?.to_vec::<f32>()?;
    assert!(weights.iter().all(|weight| [0.0, 4.0 / 64.0].contains(weight)));
    assert!((900..1150).contains(&weights.iter().filter(|&&weight| weight > 0.0).count()));
    Ok(())
}

#[test]
fn bad_attention_is_refused() -> Result<()> {
    use ErrorKind::{DType as Type, Memory, Shape, Value};
    let (q, k, plain) = (Tensor::ones([4, 2, 3])?, Tensor::ones([2, 5, 3])?, AttentionOptions::new);
    let (whole, vector, odd) = (q.to(DType::I64)?, Tensor::ones([3])?, Tensor::ones([3, 5, 3])?);
    let huge = Tensor::ones([1, 1]).expand([1usize << 50, 1])?;
    #[rustfmt::skip]
    let cases: [(_, _, _, &[&str]); _] = [
        ([&q, &k, &k], plain(), Shape, &["[4, 2, 3]", "[2, 5, 3]", "enable_gqa"]),
        ([&q, &odd, &odd], plain().enable_gqa(true), Shape, &["[3, 5, 3]", "divide"]),
        ([&k, &k, &q], plain(), Shape, &["[.., keys, _]"]),
        ([&vector, &vector, &vector], plain(), Shape, &["[3]", "[.., queries, width]"]),
        ([&whole, &whole, &whole], plain(), Type, &["int64"]),
        ([&q, &q, &whole], plain(), Type, &["float32", "int64"]),
        ([&q, &q, &q], plain().attn_mask(vector.clone()), Shape, &["mask", "[3]", "[4, 2, 2]"]),
        ([&q, &q, &q], plain().attn_mask(whole.narrow(2, 0, 2)?), Type, &["mask", "int64"]),
        ([&q, &q, &q], plain().dropout_p(-0.1), Value, &["-0.1"]),
        ([&huge, &huge, &huge], plain(), Memory, &[]),
        ([&huge.narrow(0, 0, 1)?, &huge, &huge], plain(), Memory, &[]),
    ];
    for (operands, options, kind, words) in cases {
        assert_error(attend(operands, options), kind, &[words, &["scaled_dot_product_attention"]].concat());
    }
    Ok(())
}
