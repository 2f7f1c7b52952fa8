//! Continues a text with DistilGPT-2.
//!
//! The export keeps its keys and values in buffers, which persist between calls. So the prompt goes in once, and
//! each later call takes one token. Those calls have equal sizes, and share one plan.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use foldspar::prelude::*;
use foldspar::pt2::{Model, Size};
use foldspar_examples::{Outcome, report, tokenizer};

/// Continues a text
#[derive(Parser)]
struct Args {
    /// What `export/generate.py` wrote
    folder: PathBuf,
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 40)]
    tokens: usize,
    /// How freely to draw them. At 0, each is the likeliest
    #[arg(long, default_value_t = 0.7)]
    temperature: f64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> ExitCode {
    report(generate(Args::parse()))
}

fn generate(args: Args) -> Outcome {
    let (model, tokenizer) = (Model::load(args.folder.join("model.pt2"))?, tokenizer(&args.folder)?);
    let end = tokenizer.token_to_id("<|endoftext|>").ok_or("the tokenizer has no end-of-text token")?;
    let mut fresh = tokenizer.encode(args.prompt.as_str(), false)?.get_ids().to_vec();
    if fresh.is_empty() {
        fresh.push(end);
    }
    let (needed, room) = (fresh.len().saturating_add(args.tokens), room(&model)?);
    if needed > room {
        return Err(format!("the prompt and --tokens make {needed} tokens; the cache holds {room}").into());
    }

    foldspar::manual_seed(args.seed);
    // A character may span tokens, and the stream holds those back until it is whole.
    let (mut text, mut out, mut cached) = (tokenizer.decode_stream(true), io::stdout(), 0);
    write!(out, "{}", args.prompt)?;
    for _ in 0..args.tokens {
        let ids = Tensor::from_vec([1, fresh.len()], fresh.iter().map(|&id| i64::from(id)).collect())?;
        let positions = Tensor::arange(cached, cached + fresh.len(), 1)?;
        let logits = model.run_named(&[("input_ids", &ids), ("cache_position", &positions)])?.remove(0);
        let next = choose(&logits.index((0, -1))?, args.temperature)?;
        if next == end {
            break;
        }
        write!(out, "{}", text.step(next)?.unwrap_or_default())?;
        out.flush()?;
        (cached, fresh) = (cached + fresh.len(), vec![next]);
    }
    Ok(writeln!(out)?)
}

/// The tokens that the cache holds, which the export gives as the longest input.
fn room(model: &Model) -> Outcome<usize> {
    match model.summary().inputs.first().and_then(|ids| ids.shape.last()) {
        Some(Size::Dynamic { max: Some(max), .. }) => Ok(*max),
        _ => Err("the model's input has no longest length; make it with export/generate.py".into()),
    }
}

fn choose(logits: &Tensor, temperature: f64) -> Result<u32> {
    let id = if temperature > 0.0 {
        logits.div(temperature).softmax(0).multinomial(1, true)
    } else {
        logits.argmax()
    };
    Ok(id.item::<i64>()? as u32)
}
