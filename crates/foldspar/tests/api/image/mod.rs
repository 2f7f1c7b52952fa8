mod conv;
mod pool;
mod resize;

use foldspar::prelude::*;

fn ones<const N: usize>(shape: [usize; N]) -> Tensor {
    Tensor::ones(shape).unwrap()
}
