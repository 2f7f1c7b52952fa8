//! Compiled functions that write a little of a large buffer, as a key-value cache is written.

use foldspar::nn::Buffer;
use foldspar::prelude::*;
use foldspar::{ErrorKind, compile, memory};

use crate::support::{alone, assert_error, case_count};

const SHAPE: [usize; 3] = [2, 64, 80];

/// One of the ways to write `rows`, of `[2, 2, 80]`, at the two `places`.
fn write(way: usize, state: &mut Tensor, places: &Tensor, rows: &Tensor) -> Result<()> {
    match way {
        0 => state.index_copy_(1, places, rows),
        1 => state.index_add_(1, places, rows),
        2 => state.scatter_add_(1, &places.reshape([1, 2, 1]).expand([2, 2, 80])?, rows),
        _ => state.index_put_((.., 7..9), rows),
    }
}

#[test]
fn a_state_is_right_whatever_happens_between_calls() -> Result<()> {
    for seed in 0..case_count(4) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (state, mut want) = (&Buffer::new(Tensor::zeros(SHAPE)?), Tensor::zeros(SHAPE)?);
        let steps = [0, 1, 2, 3].map(|way| {
            compile(move |[places, rows]| {
                state.update(|state| write(way, state, places, rows))?;
                state.get().index_select(0, &places.div(64).to(DType::I64)?).sum()
            })
        });
        let mut held = Vec::new();
        for _ in 0..40 {
            let (way, place) = (random.usize(..4), random.i64(0..63));
            let mut rows = Tensor::randn([2, 2, 80])?;
            match random.u8(..10) {
                0 => held.push((state.get(), want.copy()?)),
                1 => state.update(|state| state.add_(1)).and_then(|()| want.add_(1))?,
                // The write succeeds in the last way, and the read after it fails.
                2 => {
                    let outside = Tensor::from_vec([2], vec![place, 1000])?;
                    assert_error(steps[way].call([&outside, &rows]), ErrorKind::Index, &["out of range"]);
                }
                _ => {
                    let mut places = Tensor::from_vec([2], vec![place + 1, place])?;
                    steps[way].call([&places, &rows])?;
                    write(way, &mut want, &places, &rows)?;
                    places.mul_(0).and_then(|()| rows.mul_(0))?;
                }
            }
            assert!(state.get().equal(&want)?, "seed {seed}");
        }
        for (got, want) in held {
            assert!(got.equal(&want)?, "seed {seed}");
        }
    }
    Ok(())
}

#[test]
fn a_small_write_neither_copies_a_state_nor_piles_up_old_ones() -> Result<()> {
    alone(|| {
        let (places, rows) = (Tensor::from_vec([2], vec![3i64, 5])?, Tensor::ones([2, 2, 80])?);
        let bytes = SHAPE.iter().product::<usize>() * size_of::<f32>();
        for way in 0..4 {
            let state = Buffer::new(Tensor::zeros(SHAPE)?);
            let step = compile(|[places, rows]| {
                state.update(|state| write(way, state, places, rows))?;
                rows.sum()
            });
            step.call([&places, &rows])?;
            memory::reset_peak_stats(Device::Cpu);
            let before = memory::allocated(Device::Cpu);
            (0..20).try_for_each(|_| step.call([&places, &rows]).map(drop))?;
            assert!(before < 5 * bytes / 2, "way {way}");
            assert!(memory::max_allocated(Device::Cpu) < before + bytes / 4, "way {way}");
        }
        Ok(())
    })
}
