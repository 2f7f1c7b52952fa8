//! What another process of a local group sends: labels, which MPI's messages share, and the frames around them.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    #[cfg(target_os = "linux")]
    foldspar::bindings::read_frames(bytes).iter().flatten().for_each(foldspar_fuzz::touch);
});
