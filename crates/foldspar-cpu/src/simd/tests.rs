use super::*;

fn lanes<V: Simd>(vector: V) -> Vec<f32> {
    vector.to_array()[..V::LANES].to_vec()
}

#[test]
fn partial_loads_and_stores_touch_only_their_lanes() {
    fn check<V: Simd>() {
        for count in 0..=V::LANES {
            let (ones, mut written) = (vec![1f32; count], vec![0f32; V::LANES]);
            let want: Vec<f32> = (0..V::LANES).map(|at| f32::from(at < count)).collect();
            // SAFETY: both vectors have at least `count` elements.
            unsafe {
                assert_eq!(lanes(V::load_partial(ones.as_ptr(), count)), want, "{:?}", V::ISA);
                V::splat(1.0).store_partial(written.as_mut_ptr(), count);
            }
            assert_eq!(written, want, "{:?}", V::ISA);
            assert_eq!(lanes(V::select(V::first_lanes(count), V::splat(1.0), V::zero())), want);
        }
    }
    Isa::for_each(|isa| with_simd!(isa, V => check::<V>()));
}

#[test]
fn transposing_swaps_rows_and_lanes() {
    fn check<V: Simd>() {
        let mut rows: Vec<V> =
            (0..V::LANES).map(|row| V::lane_numbers() + V::splat(100.0 * row as f32)).collect();
        V::transpose(&mut rows);
        for (at, &row) in rows.iter().enumerate() {
            let want: Vec<f32> = (0..V::LANES).map(|lane| (100 * lane + at) as f32).collect();
            assert_eq!(lanes(row), want, "{:?}", V::ISA);
        }
    }
    Isa::for_each(|isa| with_simd!(isa, V => check::<V>()));
}

#[test]
fn horizontal_reductions_see_every_lane() {
    fn check<V: Simd>() {
        for lane in 0..V::LANES {
            let one_hot = V::select(V::lane_numbers().eq(V::splat(lane as f32)), V::splat(3.0), V::zero());
            assert_eq!((one_hot.sum(), one_hot.greatest()), (3.0, 3.0), "{:?}", V::ISA);
        }
    }
    Isa::for_each(|isa| with_simd!(isa, V => check::<V>()));
}
