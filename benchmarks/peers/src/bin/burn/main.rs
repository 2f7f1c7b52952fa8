//! burn with its Flex back end, on the cases of the `ops` and `cnn` benchmarks.

mod cnn;
mod ops;

fn main() -> foldspar_harness::Result<()> {
    foldspar_peers::tensor_main(ops::serve, cnn::serve)
}
