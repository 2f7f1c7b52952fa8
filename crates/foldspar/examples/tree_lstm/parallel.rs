//! Data-parallel training. Every rank has the same seed, and so the same weights and batches. Each takes a share of a
//! batch, and all step by the sum of the gradients, as one process would on the whole batch.
//!
//! ```text
//! cargo build --release --example tree_lstm --features mpi
//! mpirun -n 2 target/release/examples/tree_lstm --threads 1
//! ```

use std::cmp::Reverse;
use std::env;

use foldspar::comm::{Group, ReduceOp};
use foldspar::nn::Param;
use foldspar::prelude::*;

use crate::tree::Tree;

/// Open MPI's launcher sets the first, and MPICH's the second.
const SIZE_VARIABLES: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

/// The processes that train together, or `None` for one alone.
pub struct Ranks(Option<Group>);

impl Ranks {
    /// Those that `mpirun` has started, if it has.
    pub fn launched() -> Result<Ranks> {
        if !SIZE_VARIABLES.iter().any(|name| env::var(name).is_ok_and(|size| size != "1")) {
            return Ok(Ranks(None));
        }
        #[cfg(feature = "mpi")]
        return Group::mpi().map(|group| Ranks(Some(group)));
        #[cfg(not(feature = "mpi"))]
        Err(foldspar::Error::value("tree_lstm", "to run under mpirun, build it with `--features mpi`"))
    }

    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(1, Group::size)
    }

    /// Whether this is the rank that reports.
    pub fn is_first(&self) -> bool {
        self.0.as_ref().is_none_or(|group| group.rank() == 0)
    }

    /// This rank's trees of `batch`. A step lasts as long as its slowest rank, so each gets about as many nodes.
    pub fn share<'a>(&self, batch: &[&'a Tree]) -> Vec<&'a Tree> {
        let mut trees = batch.to_vec();
        let Some(group) = &self.0 else { return trees };
        trees.sort_by_key(|tree| Reverse(tree.nodes.len()));
        let mut loads = vec![0; group.size()];
        trees.retain(|tree| {
            let idlest = (0..loads.len()).min_by_key(|&rank| loads[rank]).unwrap_or_default();
            loads[idlest] += tree.nodes.len();
            idlest == group.rank()
        });
        trees
    }

    pub fn sum_gradients(&self, params: &[Param]) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |group| group.all_reduce_grads(params, ReduceOp::Sum))
    }

    pub fn sum(&self, number: f64) -> Result<f64> {
        let mut total = Tensor::from_vec([], vec![number])?;
        self.0.as_ref().map_or(Ok(()), |group| group.all_reduce(&mut total, ReduceOp::Sum))?;
        total.item()
    }
}

#[cfg(all(test, feature = "mpi"))]
mod tests {
    use std::error::Error;
    use std::process::Command;

    use clap::Parser;

    use super::*;
    use crate::{Flags, listops, train};

    #[test]
    fn two_ranks_match_one_process_on_the_doubled_batch() -> Result<(), Box<dyn Error>> {
        let ranks = Ranks::launched()?;
        if ranks.count() == 1 {
            let name = std::thread::current().name().expect("a test's thread bears its name").to_owned();
            let mut mpirun = Command::new("mpirun");
            mpirun.args(
                "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader -n 2".split(' '),
            );
            let output = mpirun.arg(env::current_exe()?).args(["--exact", &name]).output()?;
            let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
            return Ok(());
        }
        // The last batch has one tree, so one rank has none.
        let mut corpus = listops::generate(41, 0)?;
        corpus.dev.truncate(20);
        let loss = |ranks: &Ranks, batch| {
            let flags = Flags::parse_from(["tree_lstm", "--epochs", "2", "--batch", batch]);
            train(&corpus, &flags, ranks).map(|results| results.loss)
        };
        let (together, alone, halved) =
            (loss(&ranks, "10")?, loss(&Ranks(None), "20")?, loss(&Ranks(None), "10")?);
        assert!((together / alone - 1.0).abs() < 1e-3, "{together} and {alone}");
        assert!((together / halved - 1.0).abs() > 1e-2, "{together} and {halved}");
        Ok(())
    }
}
