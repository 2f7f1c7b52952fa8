//! Names what is in a photo, with a ResNet that was trained on ImageNet.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use foldspar::prelude::*;
use foldspar::pt2::Model;
use foldspar_examples::{Outcome, reading, report};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

/// The model was evaluated on the central `SIDE` pixels of photos whose shorter side was `SCALED`.
const SIDE: u32 = 224;
const SCALED: u64 = 235;

/// Prints the five likeliest things in a photo
#[derive(Parser)]
struct Args {
    /// What `export/classify.py` wrote
    folder: PathBuf,
    /// A JPEG or PNG file
    photo: PathBuf,
}

fn main() -> ExitCode {
    report(classify(Args::parse()))
}

fn classify(args: Args) -> Outcome {
    let model = Model::load(args.folder.join("model.pt2"))?;
    let labels = reading(&args.folder.join("labels.txt"), |path| Ok(std::fs::read_to_string(path)?))?;
    let pixels = centre(&reading(&args.photo, upright)?)?;

    let (shares, classes) = model.run(&[&pixels])?[0].softmax(-1).topk(5, -1, true)?;
    for (share, class) in shares.to_vec::<f32>()?.into_iter().zip(classes.to_vec::<i64>()?) {
        let label = labels.lines().nth(class as usize).ok_or("labels.txt has too few lines for the model")?;
        writeln!(io::stdout(), "{:5.1}%  {label}", share * 100.0)?;
    }
    Ok(())
}

/// The photo, turned as its camera recorded.
fn upright(path: &Path) -> Outcome<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    Ok(photo)
}

/// The middle of `photo` as `[1, 3, SIDE, SIDE]`, from 0 to 1.
fn centre(photo: &DynamicImage) -> Result<Tensor> {
    let shorter = u64::from(photo.width().min(photo.height()).max(1));
    let [width, height] =
        [photo.width(), photo.height()].map(|side| (u64::from(side) * SCALED / shorter) as u32);
    // It rounds as torchvision does. One pixel's shift can change the shares by much.
    let margin = |side: u32| (f64::from(side.saturating_sub(SIDE)) / 2.0).round_ties_even() as u32;
    let scaled = photo.resize_exact(width, height, FilterType::CatmullRom);
    let bytes = scaled.crop_imm(margin(width), margin(height), SIDE, SIDE).into_rgb8().into_raw();
    Tensor::from_vec([1, SIDE as usize, SIDE as usize, 3], bytes).permute([0, 3, 1, 2]).div(255)
}
