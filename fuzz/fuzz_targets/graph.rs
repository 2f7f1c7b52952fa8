//! The JSON of an exported model, with no archive in the way of a change of length: its graph, its list of weights and
//! its list of constants, parted by zero bytes.

#![no_main]

libfuzzer_sys::fuzz_target!(|texts: &[u8]| {
    let mut texts = texts.splitn(3, |&byte| byte == 0);
    if let [Some(graph), Some(weights), Some(constants)] = [(); 3].map(|()| texts.next()) {
        foldspar_fuzz::load_model(&foldspar_fuzz::package(graph, weights, constants));
    }
});
