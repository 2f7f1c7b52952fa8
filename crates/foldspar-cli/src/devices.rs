//! `foldspar devices`.

use foldspar::Device;
use foldspar_cpu::simd::Isa;
use serde_json::json;

#[derive(clap::Args)]
pub struct Devices {
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Devices {
    pub fn execute(self) -> String {
        let (name, threads, kernels) =
            (Device::Cpu.to_string(), foldspar::num_threads(), Isa::current().name());
        if self.json {
            json!({"devices": [{"name": name, "threads": threads, "kernels": kernels}]}).to_string()
        } else {
            format!("{name}  threads: {threads}, kernels: {kernels}")
        }
    }
}
