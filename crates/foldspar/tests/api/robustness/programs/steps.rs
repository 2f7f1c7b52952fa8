//! The operations that random programs are made of.

use fastrand::Rng;
use foldspar::prelude::*;

/// A function of `x`, which it may write to, another value `y`, and the square weight `w`.
type Function = dyn Fn(Tensor, &Tensor, &Tensor) -> Result<Tensor> + Send + Sync;

pub struct Operation {
    /// The code, which is the same for all operations of a kind.
    pub code: &'static str,
    /// The values of the other names in the code.
    pub settings: String,
    pub writes: bool,
    pub function: Box<Function>,
}

/// Which operations a program may use.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// Small whole numbers in f32, so that every order of summing gives the same, and ties are true ties. Otherwise
    /// the numbers are any in f64, and the functions have no jumps.
    pub is_exact: bool,
    /// The first dimension counts examples, which stay apart, so that Fold can run the program.
    pub is_by_rows: bool,
}

/// How many kinds of operation [`Dialect::draw`] has for every dialect, and for the exact or the other alone.
pub const KINDS: [usize; 2] = [42, 9];

fn positions(x: &Tensor, list: &[i64]) -> Result<Tensor> {
    Tensor::from_vec([list.len()], list.to_vec()).to(x.device())
}

/// `x` after `write`. A leaf cannot be written to while it records.
fn written(x: Tensor, write: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<Tensor> {
    let mut x = if x.is_leaf() && x.requires_grad() { x.copy()? } else { x };
    write(&mut x).map(|()| x)
}

impl Dialect {
    /// An operation for an `x` of `shape`. It may well not fit `x`, or a given `y`.
    #[rustfmt::skip]
    pub fn draw(self, random: &mut Rng, shape: &[usize]) -> Operation {
        let first = usize::from(self.is_by_rows);
        let [d, e] = [(); 2].map(|()| random.usize(first..shape.len().max(first + 1)) as isize);
        let size = shape.get(d as usize).map_or(1, |&size| size.max(1));
        let (i, n, k) = (random.usize(..size) as isize, random.usize(1..=size), random.i32(2..4));
        let (keep, len) = (random.bool(), if random.u8(..16) == 0 { 0 } else { n.min(size - i as usize) });
        let list: Vec<i64> = (0..[n, size][random.usize(..2)]).map(|_| random.i64(0..size as i64)).collect();
        let part = [vec![(..).into(); d as usize], vec![TensorIndex::from(Stepped(i.., k as isize))]].concat();

        macro_rules! op {
            (@$writes:literal [$($name:ident)*] |$x:pat_param, $y:pat_param, $w:pat_param| $code:expr, $body:expr) => {
                Operation {
                    code: stringify!($code),
                    settings: <[String]>::join(&[$(format!("{} = {:?}", stringify!($name), $name)),*], ", "),
                    writes: $writes,
                    function: Box::new(move |$x: Tensor, $y: &Tensor, $w: &Tensor| $body),
                }
            };
            ($($name:ident)* |mut $x:ident, $y:pat_param| $code:expr) => {
                op!(@true [$($name)*] |$x, $y, _| $code, written($x, |$x| $code))
            };
            ($($name:ident)* |$x:ident $(, $y:pat_param)?| $code:expr) => {
                op!(@false [$($name)*] |$x, _y, _| $code, { $(let $y = _y;)? $code })
            };
            ($($name:ident)* |$x:ident, _, $w:ident| $code:expr) => {
                op!(@false [$($name)*] |$x, _, $w| $code, $code)
            };
        }

        match (random.usize(..KINDS[0] + KINDS[1]), self.is_exact) {
            // Views.
            (0, _) => op!(d e |x| x.transpose(d, e)),
            (1, _) => op!(d i len |x| x.narrow(d, i, len)),
            (2, _) => op!(d i |x| x.select(d, i)),
            (3, _) => op!(part |x| x.index(part.clone())),
            (4, _) => op!(d |x| x.unsqueeze(d)),
            (5, _) => op!(d |x| x.flatten(d, -1)),
            (6, _) => op!(d k |x| x.unflatten(d, [k as isize, -1])),
            (7, _) => op!(d n k |x| x.unfold(d, n, k as usize)),
            (8, _) => op!(d e |x| x.diagonal(0, d, e)),
            (9, _) => op!(d |x| x.flip(d)),
            // Broadcasts and other elementwise work.
            (10, _) => op!(|x, y| x.expand_as(y)),
            (11, _) => op!(d i |x| x.narrow(d, i, 1).expand_as(&x)),
            (12, _) => op!(|x, y| x.add(y)),
            (13, _) => op!(|x, y| x.mul(y)),
            (14, _) => op!(k |x, y| x.mul(k).sub(y)),
            (15, _) => op!(|x, y| x.mul(y.detach()).neg()),
            (16, _) => op!(|x| x.contiguous()),
            (17, _) => op!(|x| x.to(DType::F64).add(1).to(x.dtype())),
            // Copies that rearrange.
            (18, _) => op!(d |x, y| Tensor::cat(&[&x, y], d)),
            (19, _) => op!(d |x, y| Tensor::stack(&[&x, y], d)),
            (20, _) => op!(d i |x| x.roll([i], [d])),
            (21, _) => op!(d list |x| x.index_select(d, &positions(&x, &list)?)),
            (22, _) => op!(d |x| Tensor::cat(&Vec::from_iter(x.chunk(3, d)?.into_iter().rev()), d)),
            // Writes.
            (23, _) => op!(|mut x, y| x.add_(y)),
            (24, _) => op!(|mut x, y| x.mul_(y)),
            (25, _) => op!(|mut x, y| x.copy_(y)),
            (26, _) => op!(d |mut x, _| x.sub_(x.flip(d)?)),
            (27, _) => op!(part k |mut x, _| x.index_put_(part.clone(), k)),
            (28, _) => op!(part |mut x, y| x.index_put_(part.clone(), y.index(part.clone())?)),
            (29, _) => op!(part |mut x, y| x.index_accumulate_(part.clone(), y.index(part.clone())?)),
            (30, _) => op!(d list |mut x, y| x.index_add_(d, &positions(y, &list)?, y)),
            (31, _) => op!(d list k |mut x, _| x.index_fill_(d, &positions(x, &list)?, k)),
            // Reductions.
            (32, _) => op!(d keep |x| x.sum_dim(d, keep)),
            (33, _) => op!(d e keep |x| x.sum_dim([d, e], keep)),
            (34, _) => op!(d |x| x.cumsum(d)),
            // Products, and work on the weight alone.
            (35, _) => op!(|x, y| x.matmul(y)),
            (36, _) => op!(|x, y| x.matmul(&y.transpose(-1, -2)?)),
            (37, _) => op!(|x, _, w| x.matmul(w)),
            (38, _) => op!(|x, _, w| x.linear(w, Some(&w.select(1, 0)?))),
            (39, _) => op!(|x, _, w| x.matmul(&w.sub(w.t())?.narrow(1, 0, 1)?)),
            (40, _) => op!(|x, _, w| x.mul(w.select(0, 0)).add(w.sum_dim(1, false))),
            (41, _) => op!(|x, _, w| x.linear(w, None).add(&x)),

            (42, true) => op!(|x| x.relu()),
            (43, true) => op!(k |x| x.clamp(-k, k)),
            (44, true) => op!(|x, y| x.gt(y).where_cond(&x, y.neg())),
            (45, true) => op!(|x, y| x.maximum(y).abs()),
            (46, true) => op!(k |mut x, y| x.masked_fill_(&y.lt(0)?, k)),
            (47, true) => op!(d keep |x| Ok(x.max_dim(d, keep)?.0)),
            (48, true) => op!(d keep |x| Ok(x.sort(d, keep)?.0)),
            (49, true) => op!(d |x, y| x.gather(d, &y.argmin_dim(d, true)?)),
            (_, true) => op!(d |x| Ok(x.cummax(d)?.0)),

            (42, false) => op!(|x| x.tanh()),
            (43, false) => op!(|x| x.gelu()),
            (44, false) => op!(|x, y| x.div(y.square().add(1))),
            (45, false) => op!(|x, _, w| x.mul(w.sigmoid().mean_dim(0, false))),
            (46, false) => op!(|mut x, y| x.lerp_(y, 0.25)),
            (47, false) => op!(d keep |x| x.mean_dim(d, keep)),
            (48, false) => op!(d |x| x.softmax(d)),
            (49, false) => op!(d keep |x| x.logsumexp(d, keep)),
            (_, false) => op!(|x| x.unsqueeze(-2).layer_norm([x.size(-1)?], None, None, 0.1).squeeze_dim(-2)),
        }
    }
}
