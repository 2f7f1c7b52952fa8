use std::fs;

use foldspar::ErrorKind;
use foldspar::io::{self, LoadOptions};

use super::{fixture, safetensors};
use crate::support::golden::cases;
use crate::support::{assert_error, case_count};

fn content(file: &str) -> Vec<u8> {
    fs::read(fixture(file)).unwrap()
}

/// The name and content of each fixture that opens alone.
fn sound_files() -> Vec<(String, Vec<u8>)> {
    let sound = cases("files").into_iter().filter(|case| case["error"].is_null());
    let names =
        sound.map(|case| case["file"].as_str().unwrap().to_owned()).filter(|name| !name.ends_with(".json"));
    names.map(|name| (name.clone(), content(&name))).collect()
}

fn npy(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// A legacy `.pt` file with no storages, whose object is made by `instructions`.
fn legacy(instructions: &[u8]) -> Vec<u8> {
    [&content("types_legacy.pt")[..15], b"N.N.", instructions, b".]."].concat()
}

/// `file` with `new` written `offset` bytes after the start of the first `marker`.
fn patched(file: &str, marker: &[u8], offset: usize, new: &[u8]) -> Vec<u8> {
    let mut bytes = content(file);
    let at = bytes.windows(marker.len()).position(|window| window == marker).unwrap() + offset;
    bytes[at..at + new.len()].copy_from_slice(new);
    bytes
}

#[track_caller]
fn assert_refused(cases: &[(Vec<u8>, &str)]) {
    for (bytes, cause) in cases {
        assert_error(io::load_bytes(bytes), ErrorKind::Format, &["load_bytes", cause]);
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    assert_refused(&[
        (vec![], "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n".into(), "git lfs pull"),
        (b"<!DOCTYPE html>".into(), "web page"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03".into(), "gzip"),
        (br#"{"hidden_size": 8}"#.into(), "weight_map"),
        (b"1.0,2.0,3.0\n".into(), "not safetensors"),
    ]);
    assert_error(io::load(fixture("absent.pt")), ErrorKind::Io, &["load", "absent.pt"]);
}

#[test]
fn a_safetensors_header_must_agree_with_itself_and_the_file() {
    let entry =
        |shape: &str, range: &str| format!(r#"{{"dtype":"I16","shape":[{shape}],"data_offsets":[{range}]}}"#);
    let one = |shape, range| safetensors(&format!(r#"{{"a":{}}}"#, entry(shape, range)), &[0; 4]);
    let two = |name, range| {
        safetensors(&format!(r#"{{"a":{},"{name}":{}}}"#, entry("", "0,2"), entry("", range)), &[0; 4])
    };
    let (high_rank, deep) = (["1"; 65].join(","), format!(r#"{{"a":{}"#, "[".repeat(100_000)));
    assert_refused(&[
        (one("3", "0,4"), "needs 6 bytes, but has 4"),
        (one("1", "0,2"), "describes 2 bytes of data, but 4"),
        (one("500000000000", "0,1000000000000"), "truncated"),
        (one("4294967296,4294967296", "0,0"), "overflows"),
        (one(&high_rank, "0,2"), "the limit is 64"),
        (one(&" ".repeat(70_000), "0,2"), "the limit is 65536"),
        (one("-2", "0,4"), "a list of sizes"),
        (one("2", "4,0"), "before its start"),
        (two("a", "2,4"), "appears twice"),
        (two("b", "1,3"), "overlaps"),
        (two("b", "3,5"), "gap"),
        (safetensors(r#"{"__metadata__":{"a":1}}"#, &[]), "a string"),
        (safetensors(&deep, &[]), "JSON"),
        ([&u64::MAX.to_le_bytes()[..], b"{}"].concat(), "the end is at 10"),
    ]);
}

#[test]
fn a_npy_header_must_agree_with_itself_and_the_file() {
    let header = |descr: &str, shape: &str| {
        format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}")
    };
    assert_eq!(io::load_bytes(&npy(&header("<i2", "1L, 1L"), &[5, 0])).unwrap().get("tensor").unwrap(), [5]);
    assert_refused(&[
        (npy(&header("<f4", "1000000000000,"), &[0; 4]), "needs 4000000000000 bytes, but has 4"),
        (npy(&header("<f4", ""), &[0; 8]), "needs 4 bytes, but has 8"),
        (npy(&header("<f4", "4294967296, 4294967296"), &[]), "overflows"),
        (npy(&header("<f4", &"1,".repeat(65)), &[0; 4]), "the limit is 64"),
        (npy(&header("<f4", "-1,"), &[]), "must be a dict"),
        (npy(&header("<f16", ""), &[0; 16]), "<f16"),
        (npy(&header("<u8", ""), &[255; 8]), "does not fit in int64"),
        (npy("{'descr': '<f4', 'shape': ()}", &[0; 4]), "must be a dict"),
        (patched("version2.npy", b"NUMPY", 5, &[4]), "version 4.0"),
        (patched("version2.npy", b"NUMPY", 7, &[255; 4]), "the limit is 65536"),
    ]);
}

#[test]
fn an_archive_must_agree_with_its_directory() {
    let record = b"PK\x01\x02";
    assert_refused(&[
        (patched("types.npz", b"NUMPY", 128, &[9]), "checksum"),
        (patched("lone.pt", b"_rebuild", 0, b"-"), "checksum"),
        (patched("types.npz", record, 8, &[1]), "encrypted"),
        (patched("types.npz", record, 10, &[12]), "method 12"),
        (patched("types.npz", record, 24, &[0, 0, 0, 127]), "cannot hold"),
        (patched("types.npz", record, 20, &[0, 1, 0, 0, 0, 1, 0, 0]), "overlap"),
        (patched("types.npz", record, 46, b"x"), "another name"),
        (patched("types.npz", b"PK\x05\x06", 10, &[1]), "more than the 1 entries"),
        // The first extra field of the directory holds the first entry's size.
        (patched("big_fortran_zip64.npz", record, 46 + "bool.npy".len() + 4 + 5, &[1]), "cannot hold"),
    ]);
    let limited = io::load_with(fixture("big_fortran_zip64.npz"), LoadOptions::new().max_decompressed(100));
    assert_error(limited, ErrorKind::Format, &["max_decompressed", "100"]);
}

#[test]
fn a_pickle_can_neither_run_code_nor_grow_without_bound() {
    // Each pair holds the one before it twice.
    let doubling = [&b"}"[..], &b"2\x86".repeat(60)].concat();
    assert_refused(&[
        (legacy(b"cbuiltins\nprint\nU\x02hi\x85R"), "\"builtins.print\", and pickled code is never run"),
        (legacy(&[&b"}"[..], &[0x85; 100_000]].concat()), "limit of 64"),
        (legacy(b"]2a"), "holds itself"),
        (legacy(&doubling), "repeat each other"),
        (legacy(b"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f"), "truncated or corrupt"),
        (legacy(b"R"), "lacks its operands"),
        (legacy(b"NQ"), "a storage"),
        // The strides (3, 1) of the first tensor become (4, 1).
        (patched("types_legacy.pt", b"K\x03K\x01\x86", 1, &[4]), "reaches outside the 6 elements"),
    ]);
}

#[test]
fn a_file_cut_short_anywhere_is_refused() {
    for (name, bytes) in sound_files() {
        let step = bytes.len() / case_count(40) as usize + 1;
        for len in (0..bytes.len()).rev().step_by(step).chain(0..12) {
            let kind = io::load_bytes(&bytes[..len]).map_err(|error| error.kind()).err();
            assert_eq!(kind, Some(ErrorKind::Format), "{len} bytes of {name}");
        }
    }
}

#[test]
fn mutated_files_are_read_or_refused_as_damaged() {
    let files = sound_files();
    for seed in 0..case_count(3000) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (name, mut bytes) = rng.choice(&files).unwrap().clone();
        for _ in 0..rng.usize(1..4) {
            let (at, from) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
            match rng.u8(..4) {
                0 => bytes[at] ^= 1 << rng.u8(..8),
                1 => bytes[at] = bytes[from],
                2 => bytes[at..].iter_mut().take(rng.usize(1..9)).for_each(|byte| *byte = 255),
                _ => _ = bytes.remove(at),
            }
        }
        let read = io::load_bytes(&bytes)
            .and_then(|state| state.iter().try_for_each(|entry| entry?.1.copy().map(drop)));
        if let Err(error) = read {
            assert_eq!(error.kind(), ErrorKind::Format, "seed {seed}, {name}: {error}");
        }
    }
}
