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

#[rustfmt::skip]
const AWKWARD: [f32; MAX_LANES] = [
    0.0, -0.0, 1.0, -1.5, 2.5, 3.5, -0.4, 1e-40, 65519.0, 1e30, -7e-8, 8_388_609.0, f32::INFINITY, f32::NAN, 0.1, -126.0,
];

/// Compares an operation with its meaning for one lane, on every pair of awkward numbers.
fn assert_lanewise<V: Simd>(name: &str, vector: impl Fn(V, V) -> V, scalar: impl Fn(f32, f32) -> f32) {
    let twice = [AWKWARD, AWKWARD].concat();
    for (a, b) in AWKWARD.chunks(V::LANES).flat_map(|a| twice[1..].windows(V::LANES).map(move |b| (a, b))) {
        // SAFETY: both slices have a vector's worth of elements.
        let got = lanes(unsafe { vector(V::load(a.as_ptr()), V::load(b.as_ptr())) });
        for ((&a, &b), got) in a.iter().zip(b).zip(got) {
            let want = scalar(a, b);
            let agrees = got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan());
            assert!(agrees, "{name}({a}, {b}) on {:?} is {got}, not {want}", V::ISA);
        }
    }
}

/// Defines a test from rows of a name, an expression on the vectors `a` and `b`, and the same on one lane.
macro_rules! lanewise_test {
    ($test:ident, |$a:ident, $b:ident| $($name:literal: $vector:expr, $scalar:expr;)*) => {
        #[test]
        #[allow(unused_variables)]
        fn $test() {
            fn check<V: Simd>() {
                $(assert_lanewise::<V>($name, |$a, $b| $vector, |$a, $b| $scalar);)*
            }
            Isa::for_each(|isa| with_vector_type!(isa, V => check::<V>()));
        }
    };
}

fn on_bits(a: f32, b: f32, f: impl Fn(u32, u32) -> u32) -> f32 {
    f32::from_bits(f(a.to_bits(), b.to_bits()))
}

fn through_halves<V: Simd>(x: V) -> V {
    let mut halves = [f16::ZERO; MAX_LANES];
    // SAFETY: no vector is longer than the array.
    unsafe {
        x.store_f16(halves.as_mut_ptr());
        V::load_f16(halves.as_ptr())
    }
}

fn through_u16<V: Simd>(x: V) -> V {
    let mut numbers = [0; MAX_LANES];
    // SAFETY: no vector is longer than the array.
    unsafe {
        x.store_u16_bits(numbers.as_mut_ptr());
        V::load_u16_bits(numbers.as_ptr())
    }
}

lanewise_test! { arithmetic_is_that_of_single_floats, |a, b|
    "add": a + b, a + b;
    "sub": a - b, a - b;
    "mul": a * b, a * b;
    "div": a / b, a / b;
    "neg": -a, -a;
    "abs": a.abs(), a.abs();
    "sqrt": a.sqrt(), a.sqrt();
    "mul_add": a.mul_add(V::splat(0.5), b), a.mul_add(0.5, b);
}

lanewise_test! { extremes_give_the_second_operand_for_nan, |a, b|
    "max": a.max(b), if a > b { a } else { b };
    "min": a.min(b), if a < b { a } else { b };
}

lanewise_test! { rounding_is_that_of_single_floats, |a, b|
    "round": a.round(), a.round_ties_even();
    "floor": a.floor(), a.floor();
    "trunc": a.trunc(), a.trunc();
}

lanewise_test! { scaling_reaches_denormals_and_infinity, |a, b|
    "down": a.scale(V::splat(-140.0)), (f64::from(a) * f64::from_bits((1023 - 140) << 52)) as f32;
    "up": a.scale(V::splat(129.0)), (f64::from(a) * f64::from_bits((1023 + 129) << 52)) as f32;
}

lanewise_test! { comparisons_are_false_for_nan, |a, b|
    "eq": V::select(a.eq(b), a, -b), if a == b { a } else { -b };
    "lt": V::select(a.lt(b), a, -b), if a < b { a } else { -b };
    "le": V::select(a.le(b), a, -b), if a <= b { a } else { -b };
    "masks": V::select(!a.lt(b) & a.le(b) | b.is_nan(), a, -b), if a == b || b.is_nan() { a } else { -b };
}

lanewise_test! { bits_are_those_of_single_words, |a, b|
    "and": a & b, on_bits(a, b, |a, b| a & b);
    "or": a | b, on_bits(a, b, |a, b| a | b);
    "xor": a ^ b, on_bits(a, b, |a, b| a ^ b);
    "add_bits": a.add_bits(b), on_bits(a, b, u32::wrapping_add);
    "sub_bits": a.sub_bits(b), on_bits(a, b, u32::wrapping_sub);
    "high product": a.mul_wide_bits(b).0, on_bits(a, b, |a, b| ((u64::from(a) * u64::from(b)) >> 32) as u32);
    "low product": a.mul_wide_bits(b).1, on_bits(a, b, u32::wrapping_mul);
    "shl_bits": a.shl_bits(5), on_bits(a, b, |a, _| a << 5);
    "shr_bits": a.shr_bits(5), on_bits(a, b, |a, _| a >> 5);
    "int_bits_to_float": a.int_bits_to_float(), a.to_bits() as i32 as f32;
    "u16": through_u16(a.shr_bits(16)), on_bits(a, b, |a, _| a >> 16);
}

lanewise_test! { halves_round_to_nearest, |a, b|
    "f16": through_halves(a), f16::from_f32(a).to_f32();
}
