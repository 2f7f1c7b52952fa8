//! Saves that are cut short.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use foldspar::io::{self, Checkpoint};
use foldspar::nn::Param;
use foldspar::prelude::*;

use super::scratch;
use crate::support::{case_count, rerun};

const PATH: &str = "FOLDSPAR_TEST_CHECKPOINT";

/// The name and the size of each file, in order.
fn listing(directory: &Path) -> Vec<(String, u64)> {
    let facts =
        |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len()));
    let mut files: Vec<_> = fs::read_dir(directory).unwrap().flatten().filter_map(facts).collect();
    files.sort();
    files
}

/// Saves a checkpoint whose weights all equal its epoch.
fn save(path: &Path, epoch: u32) -> Result<()> {
    let mut checkpoint = Checkpoint::capture(&Param::new(Tensor::full([1 << 20], f64::from(epoch))?), &[])?;
    checkpoint.metadata.insert("epoch".into(), epoch.to_string());
    checkpoint.save(path)
}

/// The epoch of a checkpoint, which must be whole.
fn epoch(path: &Path) -> Result<u32> {
    let checkpoint = Checkpoint::load(path)?;
    let epoch: u32 = checkpoint.metadata["epoch"].parse().unwrap();
    let (_, weights) = checkpoint.model.iter().next().unwrap()?;
    assert_eq!(weights.eq(epoch).sum()?, [1 << 20]);
    Ok(epoch)
}

#[test]
fn a_process_that_is_killed_while_it_saves_leaves_a_whole_checkpoint_and_no_pile_of_files() -> Result<()> {
    let Some(mut saver) = rerun() else {
        let path = env::var_os(PATH).unwrap();
        // It ends by itself should the test fail before it kills.
        return (epoch(path.as_ref())? + 1..).take(1000).try_for_each(|epoch| save(path.as_ref(), epoch));
    };
    let directory = scratch();
    let (path, deadline) = (directory.join("run.safetensors"), Instant::now() + Duration::from_secs(300));
    save(&path, 0)?;
    let (mut last, mut kills_in_a_save) = (0, 0);
    while kills_in_a_save < case_count(4) {
        let (before, mut child) =
            (listing(&directory), saver.env(PATH, &path).stdout(Stdio::null()).spawn().unwrap());
        let written = kills_in_a_save % 4 * (4 << 20) / 3;
        let is_due =
            |(name, size): &(String, u64)| *size >= written && before.iter().all(|(old, _)| old != name);
        while !listing(&directory).iter().any(is_due) && child.try_wait().unwrap().is_none() {
            thread::yield_now();
        }
        child.kill().and_then(|()| child.wait()).unwrap();

        let (files, now) = (listing(&directory), epoch(&path)?);
        assert!(now >= last && files.len() <= 2, "epoch {now} after {last}, with {files:?}");
        assert!(Instant::now() < deadline, "too few kills came during a save");
        (last, kills_in_a_save) = (now, kills_in_a_save + files.len() as u64 - 1);
    }
    Ok(())
}

#[test]
fn a_save_removes_only_temporary_files_that_are_abandoned() -> Result<()> {
    let directory = scratch();
    let create = |name: &str, minutes: u64| {
        let file = File::create(directory.join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60 * minutes)).map(|()| file).unwrap()
    };
    drop([create(".foldspar-0-old.tmp", 60), create(".foldspar-0-new.tmp", 1), create("users.tmp", 60)]);
    let in_use = create(".foldspar-0-locked.tmp", 60);
    in_use.lock().unwrap();
    io::save_npy(directory.join("x.npy"), &Tensor::ones([1])?)?;
    let names: Vec<String> = listing(&directory).into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, [".foldspar-0-locked.tmp", ".foldspar-0-new.tmp", "users.tmp", "x.npy"]);
    Ok(())
}
