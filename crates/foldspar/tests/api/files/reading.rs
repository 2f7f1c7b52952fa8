use std::collections::BTreeMap;
use std::fs;

use foldspar::io::{self, LoadOptions};
use foldspar::prelude::*;
use foldspar::{ErrorKind, memory};

use super::{assert_same, fixture, safetensors, scratch};
use crate::support::assert_error;
use crate::support::golden::{cases, decode};

#[test]
fn files_hold_what_their_libraries_wrote() -> Result<()> {
    for case in cases("files") {
        let file = case["file"].as_str().unwrap();
        for mmap in [false, true] {
            let loaded = io::load_with(fixture(file), LoadOptions::new().mmap(mmap));
            if let Some(words) = case["error"].as_array() {
                let words: Vec<&str> =
                    words.iter().map(|word| word.as_str().unwrap()).chain([file]).collect();
                assert_error(loaded, ErrorKind::Format, &words);
                continue;
            }
            let (state, tensors) = (loaded?, case["tensors"].as_object().unwrap());
            assert_eq!(state.len(), tensors.len(), "{file}: {state:?}");
            for (name, want) in tensors {
                assert_same(&state.get(name)?, &decode(want)?, &format!("{name} in {file}"));
            }
            let metadata: BTreeMap<String, String> =
                serde_json::from_value(case["metadata"].clone()).unwrap();
            assert_eq!(*state.metadata(), metadata, "{file}");
        }
    }
    Ok(())
}

#[test]
fn a_strided_weight_keeps_its_strides_offset_and_ties() -> Result<()> {
    for file in ["views.pt", "views_legacy.pt"] {
        let state = io::load(fixture(file))?;
        let [base, tied, strided] = ["base", "tied", "strided"].map(|name| state.get(name).unwrap());
        assert_eq!(strided.to_list::<Vec<Vec<f32>>>()?, [[1., 4.], [2., 5.]]);
        assert_eq!(strided.strides(), [1, 3]);
        assert_eq!([tied.data_ptr(), strided.data_ptr()], [base.data_ptr(), base.data_ptr().wrapping_add(4)]);
    }
    Ok(())
}

#[test]
fn unknown_objects_can_be_left_out_but_a_whole_model_cannot() -> Result<()> {
    let skipping = |file| io::load_with(fixture(file), LoadOptions::new().skip_objects(true));
    assert_eq!(skipping("object.pt")?.names().collect::<Vec<_>>(), ["w"]);
    assert_error(skipping("model.pt"), ErrorKind::Format, &["whole pickled model"]);
    Ok(())
}

#[test]
fn the_content_decides_the_format() -> Result<()> {
    let path = scratch().join("misnamed.npz");
    fs::copy(fixture("lone.pt"), &path).unwrap();
    assert_eq!(io::load_tensor(&path)?.shape(), [2, 3]);
    // These lengths begin as a pickle and as JSON do.
    for len in [0x0280, usize::from(b'{')] {
        let header = r#"{"x":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}"#;
        assert_eq!(io::load_bytes(&safetensors(&format!("{header:len$}"), &[7]))?.get("x")?, [7]);
    }
    assert_error(io::load_tensor(fixture("types.npz")), ErrorKind::Value, &["load_tensor", "17 tensors"]);
    Ok(())
}

#[test]
fn unaligned_numbers_and_odd_bools_are_read_by_value() -> Result<()> {
    let header = r#"{"flags":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]},"x":{"dtype":"F64","shape":[1],"data_offsets":[3,11]}}"#;
    for padding in 0..8 {
        let data = [&[0, 2, 255][..], &2.5f64.to_le_bytes()].concat();
        let state = io::load_bytes(&safetensors(&(header.to_owned() + &" ".repeat(padding)), &data))?;
        assert_eq!(state.get("flags")?.sum()?, [2]);
        assert_eq!(state.get("flags")?.to_vec::<u8>()?, [0, 1, 1]);
        assert_eq!(state.get("x")?, [2.5]);
        assert!(state.get("x")?.data_ptr().cast::<f64>().is_aligned());
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn without_mmap_a_file_is_not_mapped_even_while_it_loads() -> Result<()> {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use foldspar::pt2;

    /// Notes whether a file of this test is mapped at any allocation.
    struct Watching(AtomicBool);
    impl memory::Allocator for Watching {
        fn allocate(&self, request: memory::Request) -> Result<memory::Block> {
            self.0.fetch_or(fs::read_to_string("/proc/self/maps").unwrap().contains("/watched."), Relaxed);
            memory::PlainAllocator::new().allocate(request)
        }
        fn free(&self, block: memory::Block) {
            memory::PlainAllocator::new().free(block);
        }
    }
    let folder = scratch();
    let [shard, index, model] = ["pt", "json", "pt2"].map(|end| folder.join(format!("watched.{end}")));
    fs::copy(fixture("lone.pt"), &shard).unwrap();
    fs::copy(fixture("../models/mlp.pt2"), &model).unwrap();
    fs::write(&index, r#"{"weight_map": {"tensor": "watched.pt"}}"#).unwrap();
    let maps = |load: &dyn Fn() -> Result<()>| {
        let watching = Arc::new(Watching(false.into()));
        memory::with_allocator(Device::Cpu, watching.clone(), load).map(|()| watching.0.load(Relaxed))
    };
    assert!(maps(&|| io::load(&shard).map(drop))?);
    for path in [&shard, &index] {
        assert!(!maps(&|| io::load_with(path, LoadOptions::new().mmap(false)).map(drop))?, "{path:?}");
    }
    assert!(!maps(&|| pt2::Model::load_with(&model, pt2::LoadOptions::new().mmap(false)).map(drop))?);
    Ok(())
}

#[test]
fn opening_a_gigabyte_allocates_nothing() -> Result<()> {
    struct Refusing;
    impl memory::Allocator for Refusing {
        fn allocate(&self, _: memory::Request) -> Result<memory::Block> {
            Err(foldspar::Error::memory("allocate", "refused"))
        }
        fn free(&self, _: memory::Block) {}
    }
    let path = scratch().join("holes.safetensors");
    for (dtype, count, padding) in [("F32", 1 << 28, 120), ("F32", 1 << 28, 121), ("BOOL", 1 << 30, 120)] {
        let header =
            format!(r#"{{"x":{{"dtype":"{dtype}","shape":[{count}],"data_offsets":[0,{}]}}}}"#, 1 << 30);
        fs::write(&path, safetensors(&format!("{header:padding$}"), &[])).unwrap();
        fs::File::options().write(true).open(&path).unwrap().set_len(8 + padding as u64 + (1 << 30)).unwrap();
        memory::with_allocator(Device::Cpu, std::sync::Arc::new(Refusing), || {
            io::load(&path).map(|state| assert_eq!(state.get("x").is_ok(), (dtype, padding) == ("F32", 120)))
        })?;
    }
    fs::remove_file(path).unwrap();
    Ok(())
}

#[test]
fn a_directory_stands_for_its_index_whose_faults_are_named() -> Result<()> {
    assert_eq!(io::load(fixture(""))?.names().collect::<Vec<_>>(), ["int8", "float32", "bool"]);
    let directory = scratch();
    assert_error(io::load(&directory), ErrorKind::Io, &["directory", "name the file"]);
    fs::copy(fixture("shard-1.safetensors"), directory.join("a")).unwrap();
    let cases = [
        (r#"{"int8": "a", "float32": "b"}"#, ErrorKind::Io, "shard \"b\""),
        (r#"{"int8": "a", "other": "a"}"#, ErrorKind::Format, "lacks \"other\""),
        (r#"{"int8": "a"}"#, ErrorKind::Format, "holds \"float32\""),
        (r#"{"int8": "../a"}"#, ErrorKind::Format, "directory of its index"),
        (r#"{"int8": "index.json"}"#, ErrorKind::Format, "its own path"),
        (r#"{"int8": 1}"#, ErrorKind::Format, "a file name"),
    ];
    for (map, kind, cause) in cases {
        fs::write(directory.join("index.json"), format!(r#"{{"weight_map": {map}}}"#)).unwrap();
        assert_error(io::load(directory.join("index.json")), kind, &[cause]);
    }
    Ok(())
}
