//! `foldspar._native`, the compiled half of the Python package. It converts arguments and results, and leaves all
//! arithmetic to the `foldspar` crate.

mod arguments;
mod autograd;
mod builtin;
mod comm;
mod cuda;
mod defaults;
mod device;
mod dlpack;
mod fold;
mod graph;
mod memory;
mod model;
mod operator;
mod random;
mod run;
mod tensor;
mod types;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use foldspar::PrintOptions;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        autograd::{RemovableHandle, attach_function, gradients, is_grad_enabled, set_grad_enabled},
        builtin::{function, method},
        comm::{Member, Transfer},
        cuda::{
            Event, RawStream, cuda_device_count, cuda_device_name, cuda_devices_in_use, cuda_stats,
            set_pytorch_thrower,
        },
        defaults::{default_device_name, get_default_dtype, set_default_device, set_default_dtype},
        device::{device_names, find_device, synchronize},
        dlpack::borrow,
        fold::{Calls, Node, Run, gather_rows},
        graph::{Graph, Weight, are_unchanged},
        memory::{empty_cache, memory_stats, reset_peak_stats, set_allocator, set_limit},
        model::Model,
        operator::{Operator, has_operator, operator_names},
        random::Source,
        tensor::{Tensor, lists::from_lists},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// How many threads a kernel may use, the caller's included.
    #[pyfunction]
    fn get_num_threads() -> usize {
        foldspar::num_threads()
    }

    #[pyfunction]
    fn set_num_threads(threads: usize) {
        foldspar::set_num_threads(threads);
    }

    #[pyfunction]
    fn manual_seed(seed: u64) {
        foldspar::manual_seed(seed);
    }

    #[pyfunction]
    fn set_print_options(
        precision: usize,
        threshold: usize,
        edge_items: usize,
        line_width: usize,
        sci_mode: Option<bool>,
    ) {
        let mut options = PrintOptions::new().precision(precision).threshold(threshold);
        options.sci_mode = sci_mode;
        foldspar::set_print_options(options.edge_items(edge_items).line_width(line_width));
    }
}
