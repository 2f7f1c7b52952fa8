//! Files of other kinds, and damaged ones.

use foldspar::ErrorKind;
use foldspar::prelude::*;
use foldspar::pt2::Model;

use super::fixture;
use crate::support::{assert_error, case_count};

fn content(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

fn positions<'a>(bytes: &'a [u8], part: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    (0..bytes.len()).filter(move |&at| bytes[at..].starts_with(part))
}

/// A model's file with its checksums zeroed, which says not to check them, so that damage reaches the parsers.
fn unchecked(name: &str) -> Vec<u8> {
    let mut bytes = content(&format!("{name}.pt2"));
    for at in positions(&bytes, b"PK\x01\x02").collect::<Vec<_>>() {
        bytes[at + 16..at + 20].fill(0);
    }
    bytes
}

/// `bytes` with each `old` replaced by `new`, which is as long.
fn replaced(mut bytes: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    for at in positions(&bytes, old.as_bytes()).collect::<Vec<_>>() {
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    }
    bytes
}

#[test]
fn another_kind_of_file_is_named_with_the_python_that_makes_the_right_one() {
    let cases = [
        ("../files/script.pt", "a TorchScript program"),
        ("relu.onnx", "an ONNX file"),
        ("../files/model.pt", "a state dict"),
        ("../files/types_legacy.pt", "a state dict"),
        ("mlp.safetensors", "a state dict"),
        ("library.pt2", "an AOTInductor package"),
        ("../files/types.npz", "a zip archive"),
        ("../files/version1.npy", "a NumPy array"),
    ];
    for (name, kind) in cases {
        let words = [name, kind, "torch.export.save(torch.export.export(model, example_inputs)"];
        assert_error(Model::load(fixture(name)), ErrorKind::Format, &words);
    }
    assert_error(Model::load(fixture("absent.pt2")), ErrorKind::Io, &["absent.pt2"]);
    assert_error(Model::load_bytes(b"version https://git-lfs"), ErrorKind::Format, &["git lfs pull"]);
}

#[test]
fn damage_is_refused_with_its_cause() {
    #[rustfmt::skip]
    let cases = [
        (r#""major": 8"#, r#""major": 9"#, "schema has version 9."),
        ("little", "big   ", "byteorder is \"big"),
        ("model_weights_config", "model_weights_konfig", "model_weights_config.json\": it is missing"),
        (r#""path_name": "weight_0""#, r#""path_name": "weight_9""#, "weight_9\": it is missing"),
        (r#""use_pickle": false"#, r#""use_pickle": true "#, "pickled code is never run"),
        (r#""storage_offset": {"as_int": 0}"#, r#""storage_offset": {"as_int": 1}"#, "reaches outside"),
        (r#""storage_offset": {"as_int": 0}"#, r#""storage_offset": {"as_int":-1}"#, "not valid"),
        (r#""dtype": 7"#, r#""dtype":29"#, "float8"),
        (r#""first.bias": {"#, r#""first.bios": {"#, "does not list it"),
        (r#""arg": {"as_tensor": {"name": "relu"}}"#, r#""arg": {"as_tensor": {"name": "rely"}}"#, "before it is defined"),
        (r#""nodes""#, r#""modes""#, "missing field `nodes`"),
    ];
    for (old, new, words) in cases {
        assert_error(Model::load_bytes(&replaced(unchecked("mlp"), old, new)), ErrorKind::Format, &[words]);
    }
}

#[test]
fn a_changed_weight_or_graph_fails_its_checksum() -> Result<()> {
    let bytes = content("mlp.pt2");
    let weight = Model::load_bytes(&bytes)?.parameters()[0].get().to_vec::<f32>()?[0].to_le_bytes();
    for part in [&weight[..], b"aten.relu"] {
        let mut changed = bytes.clone();
        changed[positions(&bytes, part).next().unwrap()] ^= 1;
        assert_error(Model::load_bytes(&changed), ErrorKind::Format, &["checksum"]);
    }
    Ok(())
}

#[test]
fn a_file_cut_short_anywhere_is_refused() {
    let bytes = content("mlp.pt2");
    for len in (0..bytes.len()).rev().step_by(bytes.len() / case_count(50) as usize).chain(0..12) {
        let kind = Model::load_bytes(&bytes[..len]).map_err(|error| error.kind()).err();
        assert_eq!(kind, Some(ErrorKind::Format), "{len} bytes");
    }
}

#[test]
fn mutated_models_run_or_are_refused() {
    // No loop is among them, since a changed one may rightly never end.
    #[rustfmt::skip]
    let names = [
        "mlp.core", "weights", "nested", "dynamic", "strided", "stateful", "modes", "branches", "values", "sweeps",
        "interrupted", "libraries.core",
    ];
    let files = names.map(unchecked);
    let (count, mut ran) = (case_count(600), 0);
    for seed in 0..count {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = files[rng.usize(..files.len())].clone();
        // Most changes of text are syntax errors. A changed digit is another size, stride, dtype or node.
        let digits: Vec<usize> = (1..bytes.len())
            .filter(|&at| bytes[at].is_ascii_digit() && b" _".contains(&bytes[at - 1]))
            .collect();
        for _ in 0..rng.usize(1..4) {
            let (digit, anywhere) = (digits[rng.usize(..digits.len())], rng.usize(..bytes.len()));
            match rng.u8(..8) {
                0 => bytes[anywhere] ^= 1 << rng.u8(..8),
                1 => bytes[digit - 1] = b'-',
                _ => bytes[digit] = rng.u8(b'0'..=b'9'),
            }
        }
        match Model::load_bytes(&bytes) {
            Ok(model) => {
                let inputs = model.example_inputs().unwrap_or_default();
                let outputs = model.run(&inputs.iter().collect::<Vec<_>>());
                ran += u64::from(
                    outputs.is_ok_and(|outputs| outputs.iter().all(|output| output.copy().is_ok())),
                );
            }
            Err(error) => {
                assert!(matches!(error.kind(), ErrorKind::Format | ErrorKind::Value), "seed {seed}: {error}");
            }
        }
    }
    assert!(
        (count / 10..count * 9 / 10).contains(&ran),
        "{ran} of {count} ran, so one path is barely tested"
    );
}
