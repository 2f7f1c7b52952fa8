//! Random tensors, and the generator behind them.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use foldspar_core::op::{Distribution, Op};
use foldspar_macros::chain;

use super::TensorOptions;
use crate::defaults::default_float;
use crate::dispatch::dispatch_on;
use crate::threads::lock;
use crate::{DType, Error, Result, Scalar, Shape, Tensor};

/// The position of a thread's random generator, for resuming from a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RngState {
    pub(crate) seed: u64,
    /// Each draw of a tensor takes the next stream.
    pub(crate) stream: u64,
}

/// Where the next thread to draw its first number starts.
static NEXT_THREAD: Mutex<Option<RngState>> = Mutex::new(None);

const STREAMS_PER_THREAD: u64 = 1 << 44;

thread_local! {
    static STATE: Cell<Option<RngState>> = const { Cell::new(None) };
}

/// Seeds this thread's generator, so that what it draws from now on is the same in every run, whatever the thread
/// count and whatever other threads do. Threads that have not drawn yet get other streams of the same seed.
///
/// The numbers differ from those that PyTorch draws for this seed.
pub fn manual_seed(seed: u64) {
    set_rng_state(RngState { seed, stream: 0 });
    *lock(&NEXT_THREAD) = Some(RngState { seed, stream: STREAMS_PER_THREAD });
}

/// The position of this thread's generator. Without [`manual_seed`], it starts somewhere new in each run.
pub fn rng_state() -> RngState {
    STATE.get().unwrap_or_else(|| {
        let mut next = lock(&NEXT_THREAD);
        let state = next.unwrap_or_else(|| RngState { seed: RandomState::new().hash_one(0), stream: 0 });
        *next = Some(RngState { stream: state.stream.wrapping_add(STREAMS_PER_THREAD), ..state });
        set_rng_state(state);
        state
    })
}

/// Puts this thread's generator back where [`rng_state`] found it.
pub fn set_rng_state(state: RngState) {
    STATE.set(Some(state));
}

/// Draws a tensor, which is f32 unless `options` say otherwise.
pub(crate) fn draw(
    name: &'static str,
    distribution: Distribution,
    shape: Shape,
    options: TensorOptions,
) -> Result<Tensor> {
    let dtype = options.dtype.unwrap_or_else(default_float);
    if dtype.is_complex() && matches!(distribution, Distribution::Uniform | Distribution::Normal) {
        let part = || draw(name, distribution, shape.clone(), options.clone().dtype(dtype.to_real()));
        // Each part of a normal number has half of its variance.
        let scale = if distribution == Distribution::Normal { std::f64::consts::FRAC_1_SQRT_2 } else { 1.0 };
        return Tensor::complex(&part()?, &part()?)?.mul(scale);
    }
    let RngState { seed, stream } = rng_state();
    set_rng_state(RngState { seed, stream: stream.wrapping_add(1) });
    dispatch_on(name, Op::Random { distribution, seed, stream, shape, dtype }, &[], options.place())?
        .to(options.copy(false))
}

/// `p`, if it is a probability.
pub(crate) fn probability(name: &str, p: f64) -> Result<f64> {
    if (0.0..=1.0).contains(&p) {
        return Ok(p);
    }
    Err(Error::value(name, format!("the probability is {p}; it must be from 0 to 1")))
}

/// Zero with probability `p` and otherwise `1 / (1 - p)`, with the type and device of `like`.
pub(crate) fn dropout_factors(name: &'static str, shape: Shape, p: f64, like: &Tensor) -> Result<Tensor> {
    let value = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
    draw(name, Distribution::Bernoulli { p: 1.0 - p, value }, shape, like.into())
}

#[chain]
impl Tensor {
    /// f32 numbers drawn evenly from `[0, 1)`.
    pub fn rand(shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::rand_with(shape, DType::F32)
    }

    /// [`Tensor::rand`] with the given type, device or format.
    pub fn rand_with(shape: impl Into<Shape>, options: impl Into<TensorOptions>) -> Result<Tensor> {
        draw("rand", Distribution::Uniform, shape.into(), options.into())
    }

    /// f32 numbers drawn from the standard normal distribution.
    pub fn randn(shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::randn_with(shape, DType::F32)
    }

    /// [`Tensor::randn`] with the given type, device or format.
    pub fn randn_with(shape: impl Into<Shape>, options: impl Into<TensorOptions>) -> Result<Tensor> {
        draw("randn", Distribution::Normal, shape.into(), options.into())
    }

    /// i64 numbers drawn evenly from `low..high`.
    pub fn randint(low: i64, high: i64, shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::randint_with(low, high, shape, DType::I64)
    }

    /// [`Tensor::randint`] with the given type, device or format.
    pub fn randint_with(
        low: i64,
        high: i64,
        shape: impl Into<Shape>,
        options: impl Into<TensorOptions>,
    ) -> Result<Tensor> {
        let options = options.into().or_dtype(DType::I64);
        let fits =
            |end: i64| Scalar::Int(end).rounded_to(options.dtype.unwrap_or(DType::I64)).to::<i64>() == end;
        if let (Some(dtype), true) = (options.dtype, low < high && !(fits(low) && fits(high - 1))) {
            return Err(Error::value(
                "randint",
                format!("{low}..{high} does not fit in {dtype}; use a wider type"),
            ));
        }
        draw("randint", Distribution::Integer { low, high }, shape.into(), options)
    }

    /// The i64 numbers below `count`, in random order.
    pub fn randperm(count: usize) -> Result<Tensor> {
        super::named("randperm", || {
            // Each slot holds its random number until the shuffle reaches it.
            let mut order =
                Tensor::randint_with(0, i64::MAX, [count], crate::Device::Cpu)?.to_vec::<i64>()?;
            for at in 0..count {
                let place = order[at] as usize % (at + 1);
                order[at] = order[place];
                order[place] = at as i64;
            }
            Tensor::from_vec([count], order)
        })
    }

    /// While `train` is set, zeroes each element with probability `p` and scales the rest by `1 / (1 - p)`.
    pub fn dropout(&self, p: f64, train: bool) -> Result<Tensor> {
        self.drop_by("dropout", self.shape().clone(), p, train)
    }

    /// Dropout with one draw per element of `shape`, which broadcasts to this tensor.
    pub(crate) fn drop_by(&self, name: &'static str, shape: Shape, p: f64, train: bool) -> Result<Tensor> {
        probability(name, p)?;
        if !train || p == 0.0 {
            return Ok(self.clone());
        }
        self.as_float(name)?.mul(dropout_factors(name, shape, p, self))
    }
}
