//! Exported models. Those in `tests/golden/models` are made by `tests/golden/export.py`.

mod calls;
mod damage;
mod weights;

use std::path::PathBuf;

use foldspar::prelude::*;
use foldspar::pt2::Model;

fn fixture(name: &str) -> PathBuf {
    crate::support::golden::folder().join("models").join(name)
}

fn load(name: &str) -> Result<Model> {
    Model::load(fixture(&format!("{name}.pt2")))
}
