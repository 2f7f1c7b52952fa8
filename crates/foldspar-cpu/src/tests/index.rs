use foldspar_core::op::{Binary, Combine, Move, Op};
use foldspar_core::{DType, ErrorKind, Kind, Scalar, Shape};

use super::support::*;
use crate::tile::lane_type;

/// The shapes of a table and of a list of its slices, the axis, an index, and that index for each listed element.
fn indexing(random: &mut Random, is_list: bool) -> (Shape, Shape, usize, Tensor, Vec<usize>) {
    let listed = random.shape(1);
    let axis = random.below(listed.len());
    let table = listed.with(axis, 1 + random.below(listed[axis] + 1));
    let index = random.indices(&if is_list { [listed[axis]].into() } else { listed.clone() }, table[axis]);
    let (values, inner) = (index.to_vec::<i64>(), listed[axis + 1..].iter().product::<usize>());
    let target = |at: usize| {
        let index = values[if is_list { at / inner % listed[axis] } else { at }] as usize;
        (at / inner / listed[axis] * table[axis] + index) * inner + at % inner
    };
    let targets = (0..listed.numel()).map(target).collect();
    (table, listed, axis, index, targets)
}

#[test]
fn selecting_and_gathering_read_what_the_index_names() {
    for_seeds(200, |random, case| {
        let (is_list, dtype) = (random.one_in(2), random.dtype(|_| true));
        let (table, _, axis, index, targets) = indexing(random, is_list);
        let x = random.tensor(&table, dtype);
        let values = x.values();
        let op = if is_list { Op::IndexSelect { axis } } else { Op::Gather { axis } };
        run_one(&op, &[&x, &index])
            .assert_is(&targets.iter().map(|&at| values[at]).collect::<Vec<_>>(), case);
    });
}

#[test]
fn updating_and_scattering_combine_in_order() {
    use {Binary as B, Combine::*};
    for_seeds(300, |random, case| {
        let is_list = random.one_in(2);
        let (combine, op) =
            random.pick(&[(Replace, B::Add), (Add, B::Add), (Mul, B::Mul), (Max, B::Max), (Min, B::Min)]);
        let dtype = random.dtype(|dtype| op.takes(Kind::of(dtype)));
        let (table, listed, axis, index, targets) = indexing(random, is_list);
        let (base, source) = (random.tensor(&table, dtype), random.tensor(&listed, dtype));
        if combine == Mul {
            source.set(|| random.pick(&[1, -1]).into());
        }
        let mut want = base.values();
        for (&at, new) in targets.iter().zip(source.values()) {
            want[at] =
                if combine == Replace { new } else { apply(op, want[at], new).rounded_to(lane_type(dtype)) };
        }
        let op = if is_list { Op::IndexUpdate { axis, combine } } else { Op::Scatter { axis, combine } };
        run_one(&op, &[&base, &index, &source]).assert_is(&want, case);
        if !base.layout.may_overlap() {
            run_into(&op, &[&base, &index, &source], &[&base]).unwrap();
            base.assert_is(&want, &format!("{case}, in place"));
        }
    });
}

#[test]
fn a_bad_index_is_refused_before_anything_changes() {
    let (axis, combine) = (0, Combine::Add);
    for bad in [-1, 3, i64::MIN] {
        let (base, index) = (Tensor::of(&[1, 2, 3], DType::F32), Tensor::of(&[0, bad, 7], DType::I64));
        let source = Tensor::of(&[5, 5, 5], DType::F32);
        let errors = [
            run(&Op::IndexSelect { axis }, &[&base, &index]).err(),
            run(&Op::Gather { axis }, &[&base, &index]).err(),
            run_into(&Op::IndexUpdate { axis, combine }, &[&base, &index, &source], &[&base]).err(),
            run_into(&Op::Scatter { axis, combine }, &[&base, &index, &source], &[&base]).err(),
        ];
        for error in errors.map(Option::unwrap) {
            assert_eq!(error.kind(), ErrorKind::Index);
            assert_eq!(
                error.message(),
                format!("index {bad} is out of range for dimension 0 of [3]; use 0 to 2")
            );
        }
        assert_eq!(base.to_vec::<f32>(), [1., 2., 3.]);
    }
}

/// One to four tensors that differ from `shape` along `axis`.
fn pieces(random: &mut Random, shape: &Shape, axis: usize) -> Vec<Tensor> {
    let (dtype, count) = (random.dtype(|_| true), 1 + random.below(4));
    let piece = |_| {
        let size = random.below(shape[axis] + 2);
        random.tensor(&shape.with(axis, size), dtype)
    };
    (0..count).map(piece).collect()
}

#[test]
fn cat_joins_its_inputs_in_order() {
    for_seeds(100, |random, case| {
        let shape = random.shape(1);
        let axis = random.below(shape.len());
        let inputs = pieces(random, &shape, axis);
        let (outer, values): (usize, Vec<_>) =
            (shape[..axis].iter().product(), inputs.iter().map(Tensor::values).collect());
        let part = |at: usize| {
            values.iter().flat_map(move |all| &all[all.len() / outer * at..][..all.len() / outer])
        };
        let want: Vec<_> = (0..outer).flat_map(part).copied().collect();
        run_one(&Op::Cat { axis }, &inputs.iter().collect::<Vec<_>>()).assert_is(&want, case);
    });
}

#[test]
fn a_route_sums_the_rows_that_meet_and_zeroes_the_rest() {
    for_seeds(150, |random, case| {
        let shape = random.shape(1);
        let (inputs, rows, width) =
            (pieces(random, &shape, 0), shape[0], shape[1..].iter().product::<usize>());
        let values: Vec<_> = inputs.iter().map(Tensor::values).collect();
        let (mut moves, mut want) = (Vec::new(), vec![Scalar::Int(0); shape.numel()]);
        let most = random.pick(&[1, 4]);
        for to in 0..rows {
            for _ in 0..random.below(most + 1) {
                let input = random.below(inputs.len());
                let count @ 1.. = inputs[input].layout.shape[0] else { continue };
                let from = random.below(count);
                moves.push(Move { input: input as u32, from: from as u32, to: to as u32 });
                for (total, &value) in
                    want[to * width..][..width].iter_mut().zip(&values[input][from * width..])
                {
                    *total = apply(Binary::Add, *total, value);
                }
            }
        }
        run_one(&Op::Route { rows, moves: moves.into() }, &inputs.iter().collect::<Vec<_>>())
            .assert_is(&want, case);
    });
}
