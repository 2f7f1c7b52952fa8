use foldspar::prelude::*;

use super::vector;
use crate::support::golden::golden;

#[test]
fn elementwise_functions_are_pytorchs() {
    golden!("elementwise",
        "neg" => |x| x.neg(),
        "reciprocal" => |x| x.reciprocal(),
        "square" => |x| x.square(),
        "abs" => |x| x.abs(),
        "signbit" => |x| x.signbit(),
        "round" => |x| x.round(),
        "floor" => |x| x.floor(),
        "ceil" => |x| x.ceil(),
        "trunc" => |x| x.trunc(),
        "frac" => |x| x.frac(),
        "exp" => |x| x.exp(),
        "exp2" => |x| x.exp2(),
        "expm1" => |x| x.expm1(),
        "sin" => |x| x.sin(),
        "cos" => |x| x.cos(),
        "atan" => |x| x.atan(),
        "sinh" => |x| x.sinh(),
        "cosh" => |x| x.cosh(),
        "tanh" => |x| x.tanh(),
        "asinh" => |x| x.asinh(),
        "deg2rad" => |x| x.deg2rad(),
        "rad2deg" => |x| x.rad2deg(),
        "erf" => |x| x.erf(),
        "erfc" => |x| x.erfc(),
        "i0" => |x| x.i0(),
        "sinc" => |x| x.sinc(),
        "isnan" => |x| x.isnan(),
        "isinf" => |x| x.isinf(),
        "isposinf" => |x| x.isposinf(),
        "isneginf" => |x| x.isneginf(),
        "isfinite" => |x| x.isfinite(),
        "isreal" => |x| x.isreal(),
        "logical_not" => |x| x.logical_not(),
        "angle" => |x| x.angle(),
        "real" => |x| x.real(),
        "nan_to_num" => |x| x.nan_to_num(),
        "sqrt" => |x| x.sqrt(),
        "rsqrt" => |x| x.rsqrt(),
        "log" => |x| x.log(),
        "log2" => |x| x.log2(),
        "log10" => |x| x.log10(),
        "log1p" => |x| x.log1p(),
        "asin" => |x| x.asin(),
        "acos" => |x| x.acos(),
        "atanh" => |x| x.atanh(),
        "erfinv" => |x| x.erfinv(),
        "tan" => |x| x.tan(),
        "acosh" => |x| x.acosh(),
        "logit" => |x| x.logit(),
        "lgamma" => |x| x.lgamma(),
        "digamma" => |x| x.digamma(),
        "sign" => |x| x.sign(),
        "i1" => |x| x.i1(),
        "ndtr" => |x| x.ndtr(),
        "entr" => |x| x.entr(),
        "bitwise_not" => |x| x.bitwise_not(),
        "imag" => |x| x.imag(),
        "view_as_real" => |x| x.view_as_real(),
        "view_as_complex" => |x| x.view_as_complex(),
        "add" => |a, b| a.add(b),
        "sub" => |a, b| a.sub(b),
        "mul" => |a, b| a.mul(b),
        "div" => |a, b| a.div(b),
        "maximum" => |a, b| a.maximum(b),
        "minimum" => |a, b| a.minimum(b),
        "fmax" => |a, b| a.fmax(b),
        "fmin" => |a, b| a.fmin(b),
        "atan2" => |a, b| a.atan2(b),
        "copysign" => |a, b| a.copysign(b),
        "logaddexp" => |a, b| a.logaddexp(b),
        "logaddexp2" => |a, b| a.logaddexp2(b),
        "hypot" => |a, b| a.hypot(b),
        "eq" => |a, b| a.eq(b),
        "ne" => |a, b| a.ne(b),
        "lt" => |a, b| a.lt(b),
        "le" => |a, b| a.le(b),
        "gt" => |a, b| a.gt(b),
        "ge" => |a, b| a.ge(b),
        "logical_and" => |a, b| a.logical_and(b),
        "logical_or" => |a, b| a.logical_or(b),
        "logical_xor" => |a, b| a.logical_xor(b),
        "isclose" => |a, b| a.isclose(b),
        "clamp_min" => |a, b| a.clamp_min(b),
        "clamp_max" => |a, b| a.clamp_max(b),
        "remainder" => |a, b| a.remainder(b),
        "fmod" => |a, b| a.fmod(b),
        "nextafter" => |a, b| a.nextafter(b),
        "heaviside" => |a, b| a.heaviside(b),
        "floor_divide" => |a, b| a.floor_divide(b),
        "trunc_divide" => |a, b| a.trunc_divide(b),
        "pow" => |a, b| a.pow(b),
        "xlogy" => |a, b| a.xlogy(b),
        "xlog1py" => |a, b| a.xlog1py(b),
        "gcd" => |a, b| a.gcd(b),
        "lcm" => |a, b| a.lcm(b),
        "bitwise_and" => |a, b| a.bitwise_and(b),
        "bitwise_or" => |a, b| a.bitwise_or(b),
        "bitwise_xor" => |a, b| a.bitwise_xor(b),
        "bitwise_left_shift" => |a, b| a.bitwise_left_shift(b),
        "bitwise_right_shift" => |a, b| a.bitwise_right_shift(b),
        "float_power" => |a, b| a.float_power(b),
        "ldexp" => |a, b| a.ldexp(b),
        "complex" => |a, b| Tensor::complex(a, b),
        "polar" => |a, b| Tensor::polar(a, b),
        "round to tenths" => |x| x.round_decimals(1),
        "round to tens" => |x| x.round_decimals(-1),
        "nan_to_num_with" => |x| x.nan_to_num_with(NanToNumOptions::new().nan(1.0).posinf(2.0).neginf(3.0)),
        "clamp to numbers" => |x| x.clamp(0, 1),
        "one bound" => |x| super::list([x.clamp_min(0), x.clamp_max(1)]),
        "power of a number" => |x| x.pow(0.5),
        "polygamma" => |x| x.polygamma(2),
        "mvlgamma" => |x| x.mvlgamma(3),
        "isclose_with" => |a, b| a.isclose_with(b, CloseOptions::new().rtol(0.5).atol(0.25).equal_nan(true)),
        "below a number" => |x| x.lt(0.1),
        "add_scaled" => |a, b| a.add_scaled(b, 2),
        "addcmul" => |x, a, b| x.addcmul(a, b, 2),
        "addcdiv" => |x, a, b| x.addcdiv(a, b, 2),
        "lerp" => |a, b, weight| a.lerp(b, weight),
        "clamp" => |x, min, max| x.clamp(min, max),
        "where_cond" => |mask, a, b| mask.ne(0).where_cond(a, b),
        "where with numbers" => |mask| mask.where_cond(1, 0.5),
        "masked_fill" => |x| x.masked_fill(&vector([1, 0]).eq(1).to(x.device())?, 3),
        "masked_fill with a tensor" => |x, y| x.masked_fill(&vector([1, 0]).eq(1).to(x.device())?, y),
        "in place" => |x, y| in_place(x, y),
    );
}

fn in_place(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let mut z = x.mul(1)?;
    z *= y;
    z += 1;
    z /= 2;
    z -= y;
    z.addcmul_(x, y, 0.5)?;
    z.clamp_(-1, 1)?;
    z.lerp_(y, 0.25)?;
    z.pow_(2)?;
    z.masked_fill_(&x.gt(1)?, 3)?;
    z.neg_()?;
    z.exp_().map(|()| z)
}

#[test]
fn whole_tensors_compare_by_shape_and_value() -> Result<()> {
    let x = Tensor::new([2], [1.0, 2.0])?;
    assert!(x.equal(&vector([1, 2]))? && !x.equal(&x.unsqueeze(0)?)? && !x.equal(&x.flip(0)?)?);
    assert!(x.allclose(x.add(1e-6))? && !x.allclose(x.add(1e-3))?);
    assert_eq!(vector([1, -8]) << 2 >> 1, [2, -16]);
    Ok(())
}

#[test]
fn a_number_on_the_left_need_not_fit_the_tensors_type() -> Result<()> {
    let (half, bytes) = (Tensor::new([1], [0.125]).to(DType::F16)?, vector([2, 100]).to(DType::U8)?);
    let cases = [
        (80000.0 * &half, DType::F16, vec![10000.0]),
        (80000.0 / (&half * 64), DType::F16, vec![10000.0]),
        (300 - &bytes, DType::U8, vec![42.0, 200.0]),
        (300 + &bytes, DType::U8, vec![46.0, 144.0]),
        (300 / &bytes, DType::F32, vec![150.0, 3.0]),
        (7 % &bytes, DType::U8, vec![1.0, 7.0]),
        (1 << &bytes, DType::U8, vec![4.0, 0.0]),
        (64 >> &bytes, DType::U8, vec![16.0, 0.0]),
        (6 & &bytes, DType::U8, vec![2.0, 4.0]),
        (6 | &bytes, DType::U8, vec![6.0, 102.0]),
        (6 ^ &bytes, DType::U8, vec![4.0, 98.0]),
    ];
    for (at, (got, dtype, want)) in cases.into_iter().enumerate() {
        assert_eq!((got.dtype(), got.to_vec::<f64>()?), (dtype, want), "case {at}");
    }
    Ok(())
}

#[test]
fn assigning_operators_write_in_place() {
    let mut x = vector([13, -3]);
    x %= 8;
    x &= 6;
    x |= 1;
    x ^= vector([2, 4]);
    assert_eq!(x, [7, 1]);
}

#[test]
fn a_bound_beyond_an_integer_type_bounds_nothing() -> Result<()> {
    for dtype in [DType::U8, DType::I8, DType::I16, DType::I32] {
        let (mut x, far) = (vector([0, 5, 100]).to(dtype)?, (1i64 << 32) + 3);
        assert_eq!(x.clamp(-far, far)?, [0, 5, 100], "{dtype}");
        assert_eq!(x.clamp_min(-1).clamp_max(far)?, [0, 5, 100], "{dtype}");
        assert_eq!(x.maximum(-1).minimum(far).fmax(-far).fmin(far)?, [0, 5, 100], "{dtype}");
        assert_eq!(x.hardtanh(-1e10, 1e10)?, [0, 5, 100], "{dtype}");
        x.clamp_(4, far)?;
        assert_eq!(x, [4, 5, 100], "{dtype}");
    }
    Ok(())
}

#[test]
fn complex_vectors_normalize() -> Result<()> {
    let z = Tensor::from_list([[3., 4.], [0., 0.]]).view_as_complex()?;
    assert!(z.normalize(2.0, 0, 1e-12).view_as_real().allclose(Tensor::from_list([[0.6, 0.8], [0., 0.]]))?);
    Ok(())
}
