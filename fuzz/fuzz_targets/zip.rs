//! A zip archive: `.npz` or `.pt`.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| foldspar_fuzz::check_marked(file, 0, b"PK"));
