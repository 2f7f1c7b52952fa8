//! A `.pt` file of the legacy format, whose pickles no checksum shields from mutation.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| foldspar_fuzz::check_marked(file, 0, b"\x80"));
