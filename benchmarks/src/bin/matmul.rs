//! Times f32 matrix products in foldspar and its Rust peers, one request at a time, for `python/matmul.py`.
//!
//! A request is a line `LIBRARY M K N LAYOUTS SECONDS`, and the answer is a line with the seconds per product.
//! `LAYOUTS` is `n` or `t` for each operand: plain or transposed. The library `peak` answers with FLOP/s.

use std::error::Error;
use std::time::Duration;

use foldspar::Tensor;
use foldspar_benchmarks::{peak_flops, time};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB};
use rten_tensor::NdTensorView;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// A tensor, and the same memory as the peers take it.
struct Matrix {
    tensor: Tensor,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl Matrix {
    fn random(rows: usize, columns: usize, is_transposed: bool) -> Result<Matrix> {
        let (tensor, strides) = match is_transposed {
            true => (Tensor::rand([columns, rows])?.t()?, [1, rows]),
            false => (Tensor::rand([rows, columns])?, [columns, 1]),
        };
        Ok(Matrix { tensor, shape: [rows, columns], strides })
    }

    /// The first element, the row stride and the column stride.
    fn raw(&self) -> (*const f32, isize, isize) {
        (self.tensor.data_ptr().cast(), self.strides[0] as isize, self.strides[1] as isize)
    }

    fn view(&self) -> Result<NdTensorView<'_, f32, 2>> {
        // SAFETY: the tensor is dense, and nothing writes to it.
        let values = unsafe { std::slice::from_raw_parts(self.raw().0, self.shape[0] * self.shape[1]) };
        Ok(NdTensorView::from_slice_with_strides(self.shape, values, self.strides)?)
    }
}

/// Peers write to an aligned result that exists already, while foldspar allocates its own in each call.
fn time_product(library: &str, a: &Matrix, b: &Matrix, threads: usize, budget: Duration) -> Result<f64> {
    if library == "foldspar" {
        return Ok(time(budget, || a.tensor.matmul(&b.tensor).expect("the shapes fit")));
    }
    let ([m, k], [_, n]) = (a.shape, b.shape);
    let mut buffer = vec![0f32; m * n + 16];
    let start = buffer.as_ptr().align_offset(64);
    let out = &mut buffer[start..][..m * n];
    let ((a_first, a_down, a_across), (b_first, b_down, b_across)) = (a.raw(), b.raw());
    let (c, c_down) = (out.as_mut_ptr(), n as isize);
    let parallelism = if threads > 1 { gemm::Parallelism::Rayon(threads) } else { gemm::Parallelism::None };
    #[rustfmt::skip]
    let seconds = match library {
        // SAFETY: the three matrices have these sizes and strides.
        "gemm" => time(budget, || unsafe {
            gemm::gemm(
                m, n, k, c, 1, c_down, false, a_first, a_across, a_down, b_first, b_across, b_down,
                0.0, 1.0, false, false, false, parallelism,
            );
        }),
        // SAFETY: as above.
        "matrixmultiply" => time(budget, || unsafe {
            matrixmultiply::sgemm(m, k, n, 1.0, a_first, a_down, a_across, b_first, b_down, b_across, 0.0, c, c_down, 1);
        }),
        "rten-gemm" => {
            let (executor, a, b) = (GemmExecutor::<f32>::new(), a.view()?, b.view()?);
            let (a, b) = (GemmInputA::Unpacked(a), GemmInputB::Unpacked(b));
            time(budget, || executor.gemm(out, a, b, Default::default()).expect("the shapes fit"))
        }
        _ => return Err(format!("no library is called {library}").into()),
    };
    check(library, out, &a.tensor.matmul(&b.tensor)?.to_vec()?)?;
    Ok(seconds)
}

/// The terms are positive, so each sum has a small relative error whatever its order.
fn check(library: &str, theirs: &[f32], ours: &[f32]) -> Result<()> {
    match theirs.iter().zip(ours).all(|(theirs, ours)| (theirs - ours).abs() <= 1e-4 * ours) {
        true => Ok(()),
        false => Err(format!("{library} and foldspar disagree").into()),
    }
}

fn main() -> Result<()> {
    let threads = foldspar_cpu::num_threads();
    for line in std::io::stdin().lines() {
        let line = line?;
        let [library, m, k, n, layouts, seconds] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err(format!("cannot read the request {line:?}").into());
        };
        let a = Matrix::random(m.parse()?, k.parse()?, layouts.starts_with('t'))?;
        let b = Matrix::random(k.parse()?, n.parse()?, layouts.ends_with('t'))?;
        let budget = Duration::try_from_secs_f64(seconds.parse()?)?;
        let measure = || time_product(library, &a, &b, threads, budget);
        let answer = match library {
            "peak" => peak_flops(threads),
            // Called from within their pool, these need not hand each product to another thread.
            "gemm" | "rten-gemm" => rayon::scope(|_| measure())?,
            _ => measure()?,
        };
        println!("{answer}");
    }
    Ok(())
}
