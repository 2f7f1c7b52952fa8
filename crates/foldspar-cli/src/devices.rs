//! `foldspar devices`.

use foldspar::{Device, cuda, gpu};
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
        let (adapters, threads, kernels) = (gpu::adapters(), foldspar::num_threads(), Isa::current().name());
        let describe = |device: Device| {
            let name = device.to_string();
            match adapters.iter().find(|adapter| adapter.device == device) {
                Some(gpu::Adapter { name: product, api, is_software, has_f64, .. }) => (
                    format!("{name}  {product}, by {api}{}", if *is_software { ", in software" } else { "" }),
                    json!({"name": name, "product": product, "api": api, "software": is_software, "f64": has_f64}),
                ),
                None if device.is_cpu() => (
                    format!("{name}  threads: {threads}, kernels: {kernels}"),
                    json!({"name": name, "threads": threads, "kernels": kernels}),
                ),
                None => {
                    let product =
                        if let Device::Cuda(index) = device { cuda::device_name(index) } else { None };
                    let line =
                        format!("{name}  {}, for memory and transfer", product.as_deref().unwrap_or("a GPU"));
                    (line, json!({"name": name, "product": product}))
                }
            }
        };
        let (lines, objects): (Vec<_>, Vec<_>) = foldspar::devices().into_iter().map(describe).unzip();
        if self.json { json!({"devices": objects}).to_string() } else { lines.join("\n") }
    }
}
