use foldspar_core::DType;
use foldspar_core::op::{Attention, Norm, Op};

use super::support::{Tensor, for_seeds, run};

/// Asserts that each output is within rounding of its reference, relative to the largest element of that.
fn assert_near(got: &[Tensor], want: &[Vec<f64>], case: &str) {
    for (output, (got, want)) in got.iter().zip(want).enumerate() {
        let (got, largest) = (got.to_vec::<f64>(), want.iter().fold(1f64, |most, x| most.max(x.abs())));
        assert_eq!(got.len(), want.len(), "{case}");
        for (got, want) in got.iter().zip(want) {
            assert!((got - want).abs() <= 2e-5 * largest, "{case}: output {output} has {got} for {want}");
        }
    }
}

#[test]
fn normalisations_and_their_gradients_match_their_formulas() {
    for_seeds(60, |random, case| {
        let (groups, eps) = (1 + random.below(3), 0.5);
        let norm = random.pick(&[Norm::Layer, Norm::Rms, Norm::Group(groups), Norm::Batch]);
        let is_planar = matches!(norm, Norm::Group(_) | Norm::Batch);
        let plane = if is_planar { random.pick(&[1, 3, 17, 70, 2100]) } else { 1 };
        let (batch, group) = (1 + random.below(2 + 200 / plane), 1 + random.below(2 + 70 / plane));
        let channels = groups * group;
        let shape = [batch, channels, plane][..2 + usize::from(is_planar)].into();
        let [x, grad] = [(); 2].map(|_| random.tensor(&shape, DType::F32));
        let [weight, bias] = [(); 2].map(|_| random.tensor(&[channels].into(), DType::F32));
        let outputs = run(&Op::Normalize { norm, eps }, &[&x, &weight, &bias]).unwrap();
        let grads = run(&Op::NormalizeGrad { norm, eps }, &[&x, &grad, &weight, &outputs[1], &outputs[2]]);

        let [x, grad, weight, bias] = [x, grad, weight, bias].map(|tensor| tensor.to_vec::<f64>());
        let channel = |at: usize| at / plane % channels;
        let set = |at: usize| match norm {
            Norm::Layer | Norm::Rms => at / channels,
            Norm::Group(_) => at / plane / group,
            Norm::Batch => channel(at),
        };
        let each = |term: &dyn Fn(usize) -> f64| (0..x.len()).map(term).collect::<Vec<_>>();
        let sums = |key: &dyn Fn(usize) -> usize, term: &dyn Fn(usize) -> f64| {
            let mut sums = vec![0.0; key(x.len() - 1) + 1];
            (0..x.len()).for_each(|at| sums[key(at)] += term(at));
            sums
        };
        let (share, centred) = (1.0 / sums(&set, &|_| 1.0)[0], f64::from(norm != Norm::Rms));
        let means = sums(&set, &|at| centred * x[at] * share);
        let variances = sums(&set, &|at| (x[at] - means[set(at)]).powi(2) * share);
        let scale = each(&|at| 1.0 / (variances[set(at)] + eps).sqrt());
        let unit = each(&|at| (x[at] - means[set(at)]) * scale[at]);
        let y = each(&|at| unit[at] * weight[channel(at)] + bias[channel(at)]);
        assert_near(&outputs, &[y, means, variances], case);

        // The means that the gradient is given are those rounded to f32.
        let given = outputs[1].to_vec::<f64>();
        let unit = each(&|at| (x[at] - given[set(at)]) * scale[at]);
        let pull = each(&|at| grad[at] * weight[channel(at)]);
        let (shift, slope) = (sums(&set, &|at| centred * pull[at]), sums(&set, &|at| pull[at] * unit[at]));
        let dx = each(&|at| scale[at] * (pull[at] - (shift[set(at)] + unit[at] * slope[set(at)]) * share));
        let want = [dx, sums(&channel, &|at| grad[at] * unit[at]), sums(&channel, &|at| grad[at])];
        assert_near(&grads.unwrap(), &want, case);
    });
}

#[test]
fn attention_and_its_gradient_match_their_formulas() {
    for_seeds(24, |random, case| {
        let [is_causal, has_mask, has_dropout] = [(); 3].map(|_| random.one_in(2));
        let op = Attention {
            scale: 0.125,
            is_causal,
            has_mask,
            has_dropout,
            is_nan_if_blind: false,
            is_mask_filling: false,
        };
        let [batch, groups, per_group, queries, keys, width, value_width] =
            [2, 2, 2, 140, 70, 20, 20].map(|most| 1 + random.below(most));
        let heads = groups * per_group;
        let scores = [heads, queries, keys];
        let sizes =
            [[heads, queries, width], [groups, keys, width], [groups, keys, value_width], scores, scores];
        let [q, k, v, mask, dropout] =
            sizes.map(|[a, b, c]| random.tensor(&[batch, a, b, c].into(), DType::F32));
        let grad = random.tensor(&[batch, heads, queries, value_width].into(), DType::F32);
        // Hides most keys, and so all of them from some queries.
        mask.set(|| if random.one_in(8) { random.small() } else { f64::NEG_INFINITY }.into());
        let optional = [has_mask.then_some(&mask), has_dropout.then_some(&dropout)];
        let inputs: Vec<&Tensor> = [&q, &k, &v].into_iter().chain(optional.into_iter().flatten()).collect();
        let mut got = run(&Op::Attention(op), &inputs).unwrap();
        got.extend(run(&Op::AttentionGrad(op), &[&inputs[..], &[&grad]].concat()).unwrap());

        let [q, k, v, mask, dropout, grad] =
            [q, k, v, mask, dropout, grad].map(|tensor| tensor.to_vec::<f64>());
        let [mut out, mut dq, mut dk, mut dv] = [&grad, &q, &k, &v].map(|like| vec![0.0; like.len()]);
        let dot = |a: &[f64], i: usize, b: &[f64], j: usize, width: usize| -> f64 {
            (0..width).map(|at| a[i * width + at] * b[j * width + at]).sum()
        };
        let add = |to: &mut [f64], i: usize, factor: f64, from: &[f64], j: usize, width: usize| {
            (0..width).for_each(|at| to[i * width + at] += factor * from[j * width + at]);
        };
        for row in 0..batch * heads * queries {
            let first = row / queries / per_group * keys;
            let visible = 0..if is_causal { keys.min(row % queries + 1) } else { keys };
            let kept = |key: usize| if has_dropout { dropout[row * keys + key] } else { 1.0 };
            let power = |key: usize| {
                let term = if has_mask { mask[row * keys + key] } else { 0.0 };
                (op.scale * dot(&q, row, &k, first + key, width) + term).exp()
            };
            let total = visible.clone().map(power).sum::<f64>().max(f64::MIN_POSITIVE);
            let pull = |key: usize| kept(key) * dot(&grad, row, &v, first + key, value_width);
            let mean_pull: f64 = visible.clone().map(|key| power(key) / total * pull(key)).sum();
            for key in visible {
                let weight = power(key) / total;
                let slope = op.scale * weight * (pull(key) - mean_pull);
                add(&mut out, row, weight * kept(key), &v, first + key, value_width);
                add(&mut dv, first + key, weight * kept(key), &grad, row, value_width);
                add(&mut dq, row, slope, &k, first + key, width);
                add(&mut dk, first + key, slope, &q, row, width);
            }
        }
        assert_near(&got, &[out, dq, dk, dv], case);
    });
}
