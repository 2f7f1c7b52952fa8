//! What is particular to GPUs. The suites of recorded and random cases run on them too.

mod kernels;
mod runtime;

use foldspar::Device;

const GPU: Device = Device::Gpu(0);
