//! The functions that shaders share. Each shader gets only those that it calls, which keeps compiling quick.
//!
//! A function is written once, for the type `T`, in the most general file that can hold it. An operation is named
//! `op_NAME`, and one that a type has no function for is what that type lacks.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Number, template};
use crate::job::{Failure, Outcome};

/// The text of each declaration, by its name.
type Library = FxHashMap<String, String>;

macro_rules! files {
    ($($name:literal),*) => { &[$(include_str!(concat!("library/", $name, ".wgsl"))),*] };
}

fn library(number: Number) -> &'static Library {
    const SHARED: &[&str] = files!("casts", "wide", "faults", "team");
    const OWN: [&[&str]; 5] = [
        files!("f32", "f32_trigonometry", "f32_special", "float", "any"),
        files!("f64", "float", "any"),
        files!("i32", "integer", "any"),
        files!("i64", "integer", "any"),
        files!(),
    ];
    static LIBRARIES: LazyLock<[Library; 5]> = LazyLock::new(|| {
        OWN.map(|own| own.iter().chain(SHARED).flat_map(|text| declarations(text)).collect())
    });
    &LIBRARIES[number as usize]
}

/// A declaration starts at the left margin, with its keyword or an attribute.
fn declarations(text: &str) -> Vec<(String, String)> {
    let mut found = Vec::<(String, String)>::new();
    for line in template::expand(text, &[]).lines() {
        if !line.starts_with([' ', '}', ')']) {
            let name = line
                .split([':', '=', '{'])
                .next()
                .filter(|_| !line.starts_with("fn"))
                .unwrap_or_else(|| line.split('(').next().unwrap_or(line));
            found.push((identifiers(name).last().unwrap_or_default().into(), String::new()));
        }
        found.last_mut().expect("a file starts with a declaration").1.extend([line, "\n"]);
    }
    found
}

pub fn identifiers(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| c != '_' && !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

/// `code`, followed by all that it needs from the library of `number`.
pub fn link(code: String, number: Number, has_subgroups: bool) -> Outcome<String> {
    static SUBGROUPS: LazyLock<Library> =
        LazyLock::new(|| declarations(include_str!("library/subgroups.wgsl")).into_iter().collect());
    let (library, mut seen, mut linked) = (library(number), FxHashSet::default(), String::new());
    let mut unread = vec![code.as_str()];
    while let Some(text) = unread.pop() {
        linked += text;
        for name in identifiers(text).filter(|&name| seen.insert(name)) {
            match SUBGROUPS.get(name).filter(|_| has_subgroups).or_else(|| library.get(name)) {
                Some(declaration) => unread.push(declaration),
                None if name.starts_with("op_") => return Err(Failure::Lacking),
                None => {}
            }
        }
    }
    Ok(linked)
}
