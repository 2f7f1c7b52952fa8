//! Generates ListOps (Nangia and Bowman, 2018): nested operations on digits, such as `[MAX 2 [MIN 4 7] 0]`.
//!
//! As a binary tree, an operator takes its arguments one at a time, and each node is labelled with the value so far.

use crate::tree::{Content, Corpus, Tree};

const DIGITS: usize = 10;
const MAX_DEPTH: usize = 3;
const MAX_ARGUMENTS: usize = 4;
const DEV_TREES: usize = 500;

type Operator = fn(&[i64]) -> i64;

/// Maximum, minimum, median and sum modulo 10, of sorted arguments.
const OPERATORS: [Operator; 4] = [
    |sorted| sorted[sorted.len() - 1],
    |sorted| sorted[0],
    |sorted| (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2,
    |sorted| sorted.iter().sum::<i64>() % DIGITS as i64,
];

pub fn generate(trees: usize, seed: u64) -> foldspar::Result<Corpus> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut draw = |count: usize| {
        let mut trees = Vec::new();
        trees
            .try_reserve_exact(count)
            .map_err(|_| foldspar::Error::memory("--trees", format!("{count} trees do not fit in memory")))?;
        trees.resize_with(count, Tree::default);
        for tree in &mut trees {
            expression(tree, MAX_DEPTH, &mut random);
        }
        Ok(trees)
    };
    Ok(Corpus {
        dev: draw(DEV_TREES)?,
        train: draw(trees)?,
        words: DIGITS + OPERATORS.len(),
        classes: DIGITS,
    })
}

/// Adds an operator with its arguments to `tree`, and returns the position of their root.
fn expression(tree: &mut Tree, depth: usize, random: &mut fastrand::Rng) -> usize {
    let operator = random.usize(..OPERATORS.len());
    let mut so_far = tree.push(Content::Word(DIGITS + operator), 0);
    let mut values = Vec::new();
    for _ in 0..random.usize(2..=MAX_ARGUMENTS) {
        let argument = if depth > 1 && random.f32() < 0.3 {
            expression(tree, depth - 1, random)
        } else {
            let digit = random.usize(..DIGITS);
            tree.push(Content::Word(digit), digit as i64)
        };
        values.push(tree.labels[argument]);
        values.sort_unstable();
        so_far = tree.push(Content::Children(so_far, argument), OPERATORS[operator](&values));
    }
    so_far
}
