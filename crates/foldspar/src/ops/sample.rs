//! Draws from distributions with parameters, and random fills.

use foldspar_core::formula;
use foldspar_core::op::{Distribution, Program};
use foldspar_macros::chain;

use super::random::{draw, probability};
use super::{TensorOptions, Typing, named};
use crate::{DType, Error, Operand, Result, Tensor};

#[chain]
impl Tensor {
    /// [`Tensor::rand`] with this tensor's shape, type, device and format.
    pub fn rand_like(&self) -> Result<Tensor> {
        named("rand_like", || Tensor::rand_with(self.shape(), self.likeness()))
    }

    /// [`Tensor::randn`] with this tensor's shape, type, device and format.
    pub fn randn_like(&self) -> Result<Tensor> {
        named("randn_like", || Tensor::randn_with(self.shape(), self.likeness()))
    }

    /// [`Tensor::randint`] with this tensor's shape, type, device and format.
    pub fn randint_like(&self, low: i64, high: i64) -> Result<Tensor> {
        named("randint_like", || Tensor::randint_with(low, high, self.shape(), self.likeness()))
    }

    /// 1 with each of these probabilities, and otherwise 0.
    pub fn bernoulli(&self) -> Result<Tensor> {
        named("bernoulli", || {
            let p = self.as_float("bernoulli")?.detach();
            if p.numel() > 0 {
                probability("bernoulli", p.min()?.item()?)?;
                probability("bernoulli", p.max()?.item()?)?;
            }
            Tensor::rand_with(p.shape(), (p.accumulator("bernoulli")?, p.device()))?.lt(&p)?.to(p.dtype())
        })
    }

    /// Normal numbers with these means and the deviations `std`. As in PyTorch, no gradient reaches either.
    pub fn normal(&self, std: impl Operand) -> Result<Tensor> {
        named("normal", || {
            let std = self.source("normal", &std)?.detach();
            if std.numel() > 0 {
                spread("normal", std.min()?.item()?)?;
            }
            let noise = Tensor::randn_with(self.shape().broadcast("normal", std.shape())?, self)?;
            self.detach().add_scaled(noise, std)
        })
    }

    /// `count` positions for each row of this vector or matrix, each as likely as its weight there.
    pub fn multinomial(&self, count: usize, replacement: bool) -> Result<Tensor> {
        const NAME: &str = "multinomial";
        let size = self.shape().last().copied().unwrap_or(0);
        if self.dim() > 2 || size == 0 || count > size && !replacement {
            let rule =
                "it takes a vector or matrix of weights, with enough in a row unless they are replaced";
            return Err(Error::shape(NAME, format!("cannot draw {count} from {}; {rule}", self.shape())));
        }
        named(NAME, || {
            let weights = self.as_float(NAME)?.detach().to(DType::F64)?;
            let running = weights.cumsum(-1)?;
            let total = running.narrow(-1, -1, 1)?;
            let is_valid = weights.ge(0)?.logical_and(total.gt(0)?.logical_and(total.isfinite()))?;
            if !is_valid.all()?.item::<bool>()? {
                return Err(Error::value(NAME, "a row has a negative, infinite or NaN weight, or sums to 0"));
            }
            if replacement {
                let draws = Tensor::rand_with(self.shape().with(self.dim() - 1, count), &weights)?;
                return running.div(&total)?.searchsorted(&draws, true);
            }
            // Each position waits for an exponential time at the rate of its weight, and the first to arrive win.
            let race = formula!(|weight, uniform| weight.log() - (-uniform.log()).log());
            Ok(weights.map(NAME, Typing::Same, race, &[&weights.rand_like()])?.topk(count, -1, true)?.1)
        })
    }

    /// Fills this tensor with numbers drawn evenly from `low` to `high`.
    pub fn uniform_(&mut self, low: f64, high: f64) -> Result<()> {
        let width = spread("uniform_", high - low)?;
        self.refill(
            "uniform_",
            Distribution::Uniform,
            formula!(|_, x, low, width| low + x * width),
            [low, width],
        )
    }

    /// Fills this tensor with normal numbers.
    pub fn normal_(&mut self, mean: f64, std: f64) -> Result<()> {
        let std = spread("normal_", std)?;
        self.refill("normal_", Distribution::Normal, formula!(|_, x, mean, std| mean + x * std), [mean, std])
    }

    /// Fills this tensor with exponential numbers of mean `1 / rate`.
    pub fn exponential_(&mut self, rate: f64) -> Result<()> {
        let program = formula!(|_, x, mean, _| -(-x).log1p() * mean);
        self.refill(
            "exponential_",
            Distribution::Uniform,
            program,
            [spread("exponential_", rate.recip())?, 0.0],
        )
    }

    /// Sets each element to 1 with probability `p`, and otherwise to 0.
    pub fn bernoulli_(&mut self, p: f64) -> Result<()> {
        let coin = Distribution::Bernoulli { p: probability("bernoulli_", p)?, value: 1.0 };
        let drawn = draw("bernoulli_", coin, self.shape().clone(), TensorOptions::from(&*self))?;
        self.overwrite("bernoulli_", &drawn)
    }

    /// Overwrites this tensor with `program` of it, a draw and two `parameters`.
    fn refill(
        &mut self,
        name: &'static str,
        distribution: Distribution,
        program: &'static Program,
        parameters: [f64; 2],
    ) -> Result<()> {
        let wide = (self.as_float(name)?.accumulator(name)?, self.device());
        let drawn = draw(name, distribution, self.shape().clone(), wide.into())?;
        self.map_(name, Typing::Same, program, &[&drawn, &parameters[0], &parameters[1]])
    }
}

/// `width`, if a distribution can be that wide.
fn spread(name: &str, width: f64) -> Result<f64> {
    if (0.0..f64::INFINITY).contains(&width) {
        return Ok(width);
    }
    Err(Error::value(
        name,
        format!("the parameters give a spread of {width}; it must be finite, and 0 or more"),
    ))
}
