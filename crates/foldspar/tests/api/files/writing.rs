use std::fs;

use foldspar::ErrorKind;
use foldspar::io::{self, StateDict};
use foldspar::prelude::*;

use super::{assert_same, fixture, scratch};
use crate::support::assert_error;

type Save = fn(&std::path::Path, &StateDict) -> Result<()>;

/// Each writer, a name for its file, and the type that its format lacks.
const WRITERS: [(Save, &str, DType); 3] = [
    (|path, state| io::save_safetensors(path, state), "all.safetensors", DType::C128),
    (|path, state| io::save_npz(path, state), "all.npz", DType::BF16),
    (|path, state| io::save_npz_compressed(path, state), "compressed.npz", DType::BF16),
];

/// Every type but one, and views of every kind.
fn samples(lacking: DType) -> Result<StateDict> {
    let mut state = io::load(fixture("types.pt"))?;
    state.remove(lacking.name());
    state.insert_child("views", io::load(fixture("views.pt"))?);
    state.insert("transposed", state.get("int16")?.t()?);
    Ok(state)
}

#[test]
fn what_is_written_reads_back_in_its_order() -> Result<()> {
    let directory = scratch();
    for (save, file, lacking) in WRITERS {
        for state in [StateDict::new(), samples(lacking)?] {
            save(&directory.join(file), &state)?;
            let read = io::load(directory.join(file))?;
            assert!(read.names().eq(state.names()), "{file}: {read:?}");
            for name in state.names() {
                assert_same(&read.get(name)?, &state.get(name)?, &format!("{name} in {file}"));
            }
        }
    }
    Ok(())
}

#[test]
fn a_npy_file_is_numpys_byte_for_byte_in_either_order() -> Result<()> {
    let path = scratch().join("x.npy");
    io::save_npy(&path, &io::load_tensor(fixture("version1.npy"))?)?;
    assert_eq!(fs::read(&path).unwrap(), fs::read(fixture("version1.npy")).unwrap());
    io::save_npy(&path, &io::load_tensor(fixture("version2.npy"))?)?;
    assert_eq!(io::load_tensor(&path)?.strides(), [1, 2, 6]);
    Ok(())
}

#[test]
fn a_mapped_file_can_be_saved_over_and_writes_never_reach_it() -> Result<()> {
    let path = scratch().join("x.safetensors");
    io::save_safetensors(&path, &StateDict::from_iter([("x", Tensor::ones([5000])?)]))?;
    let mut state = io::load(&path)?;
    let (old, mut written) = (state.get("x")?, io::load_tensor(&path)?);
    written.mul_(3)?;
    assert_eq!(io::load_tensor(&path)?.sum()?, [5000]);

    state.insert("x", old.narrow(0, 0, 2)?);
    state.metadata_mut().insert("a \"note\"".into(), "line\nbreak".into());
    io::save_safetensors(&path, &state)?;
    assert_eq!(io::load(&path)?.metadata(), state.metadata());
    assert_eq!(
        Tensor::stack(&[old.sum()?, written.sum()?, io::load_tensor(&path)?.sum()?], 0)?,
        [5000, 15000, 2]
    );
    Ok(())
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() -> Result<()> {
    for (save, file, lacking) in WRITERS {
        let directory = scratch();
        let path = directory.join(file);
        fs::write(&path, "old").unwrap();
        let mut state = samples(lacking)?;
        state.insert("last", Tensor::ones_with([1], lacking)?);
        assert_error(save(&path, &state), ErrorKind::DType, &["save_", "\"last\"", lacking.name()]);
        state.insert("last", Tensor::ones([1])?.expand([1 << 24, 1 << 24])?);
        assert_error(save(&path, &state), ErrorKind::Memory, &[file]);
        assert_error(save(&directory, &state), ErrorKind::Io, &["not a regular file"]);
        assert_error(save(&directory.join("absent/x"), &state), ErrorKind::Io, &["absent"]);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(directory).unwrap().count(), 1);
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn saving_keeps_a_link_and_the_permissions() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let directory = scratch();
    let [file, link] = ["file", "link"].map(|name| directory.join(name));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    symlink(&file, &link).unwrap();
    io::save_npy(&link, &Tensor::ones([1])?)?;
    assert_eq!(io::load_tensor(&file)?, [1]);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    Ok(())
}
