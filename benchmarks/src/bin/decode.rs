//! Generates tokens on request, for `python/decode.py`: `decode MODEL.pt2 PROMPT TOKENS`.
//!
//! It answers each line of its input with one number.

use std::env;
use std::error::Error;
use std::time::Instant;

use foldspar::prelude::*;
use foldspar::pt2::Model;
use foldspar_benchmarks::read_bandwidth;

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let [_, model, prompt, tokens] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: decode MODEL.pt2 PROMPT TOKENS".into());
    };
    let (model, prompt, tokens) = (Model::load(model)?, prompt.parse()?, tokens.parse()?);
    for line in std::io::stdin().lines() {
        let answer = match line?.as_str() {
            "seconds" => seconds_per_token(&model, prompt, tokens)?,
            "bytes" => model.summary().weight_bytes as f64,
            "bandwidth" => read_bandwidth(model.summary().weight_bytes, foldspar::num_threads())?,
            other => return Err(format!("`{other}` is not a request").into()),
        };
        println!("{answer}");
    }
    Ok(())
}

fn seconds_per_token(model: &Model, prompt: usize, tokens: usize) -> Result<f64> {
    let likeliest_next = |ids: &Tensor, position: usize| {
        let positions = Tensor::arange(position, position + ids.numel(), 1)?;
        let logits = model.run_named(&[("input_ids", &ids.unsqueeze(0)?), ("cache_position", &positions)])?;
        logits[0].index((0, -1)).argmax_dim(0, true)
    };
    let mut id = likeliest_next(&Tensor::arange(1000, 1000 + prompt, 1)?, 0)?;
    let start = Instant::now();
    for position in prompt..prompt + tokens {
        id = likeliest_next(&id, position)?;
    }
    Ok(start.elapsed().as_secs_f64() / tokens as f64)
}
