//! An exported model. It is loaded but not run, since a graph may rightly ask for any time and memory.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // A checksum of zero is not checked, which lets a changed graph reach its parser.
    let mut file = file.to_vec();
    for at in 0..file.len().saturating_sub(20) {
        if file[at..].starts_with(b"PK\x01\x02") {
            file[at + 16..at + 20].fill(0);
        }
    }
    foldspar_fuzz::load_model(&file);
});
