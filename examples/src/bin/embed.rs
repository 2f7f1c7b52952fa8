//! Embeds sentences with MiniLM, and prints how alike each pair is.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use foldspar::prelude::*;
use foldspar::pt2::Model;
use foldspar_examples::{Outcome, report, tokenizer};
use tokenizers::Encoding;

/// Prints the cosine similarity of each sentence to each
#[derive(Parser)]
struct Args {
    /// What `export/embed.py` wrote
    folder: PathBuf,
    #[arg(required = true)]
    sentences: Vec<String>,
    /// Also save the embeddings, a row for each sentence, as a .npy file
    #[arg(long)]
    output: Option<PathBuf>,
}

fn main() -> ExitCode {
    report(embed(Args::parse()))
}

fn embed(args: Args) -> Outcome {
    let model = Model::load(args.folder.join("model.pt2"))?;
    // The tokenizer's file says to pad each sentence to the longest, and where to cut a long one.
    let encodings = tokenizer(&args.folder)?.encode_batch(args.sentences.clone(), true)?;
    let (ids, mask) = (rows(&encodings, Encoding::get_ids)?, rows(&encodings, Encoding::get_attention_mask)?);
    let tokens = model.run_named(&[("input_ids", &ids), ("attention_mask", &mask)])?.remove(0);

    // A sentence is the mean of its real tokens, scaled to length 1.
    let embeddings = tokens.mul(mask.unsqueeze(-1)).sum_dim(1, false).normalize(2.0, 1, 1e-12)?;
    if let Some(path) = &args.output {
        foldspar::io::save_npy(path, &embeddings)?;
    }
    let similarities: Vec<f32> = embeddings.matmul(&embeddings.t()?).to_vec()?;
    for (sentence, row) in args.sentences.iter().zip(similarities.chunks(encodings.len())) {
        let cells: String = row.iter().map(|similarity| format!("{similarity:6.3} ")).collect();
        writeln!(io::stdout(), "{cells} {sentence}")?;
    }
    Ok(())
}

fn rows(encodings: &[Encoding], field: fn(&Encoding) -> &[u32]) -> Result<Tensor> {
    let values = encodings.iter().flat_map(field).map(|&value| i64::from(value)).collect();
    Tensor::from_vec([encodings.len(), encodings[0].len()], values)
}
