//! Operations in which each slice of the output is a sum of slices of an input that the host lists: resampling, and the
//! routing of rows.

use foldspar_core::DType;
use foldspar_core::op::{Filter, Move};

use super::index::{strides_of_axis, strides_without};
use super::map;
use super::teams::{Teams, is_along};
use crate::array::Array;
use crate::job::{Failure, Job, Outcome};
use crate::launch::Launch;
use crate::nest::Nest;
use crate::runtime::TABLE_WORDS;
use crate::shader::{source, words_of};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Each slice is one of the input's.
    Move,
    /// The terms are added to what the output holds.
    Add,
    Weigh,
}

/// The table of `sums.wgsl`, which is launched whenever it is full.
struct Sums<'a> {
    job: &'a Job,
    mode: Mode,
    axis: usize,
    x: Array,
    output: Array,
    slices: Vec<u32>,
    terms: Vec<u32>,
    longest: usize,
}

impl<'a> Sums<'a> {
    fn new(job: &'a Job, mode: Mode, axis: usize, x: &Array, output: &Array) -> Sums<'a> {
        let [x, output] =
            [x, output].map(|array| if mode == Mode::Move { array.bits() } else { array.clone() });
        Sums { job, mode, axis, x, output, slices: Vec::new(), terms: Vec::new(), longest: 1 }
    }

    fn weight_words(&self) -> usize {
        if self.mode == Mode::Weigh { words_of(0.into(), self.x.dtype).len() } else { 0 }
    }

    /// Lists the slice at `position`, with the position and the weight of each term.
    fn add(&mut self, position: usize, terms: impl ExactSizeIterator<Item = (usize, f64)>) -> Outcome {
        let words = 3 + terms.len() * (1 + self.weight_words());
        if words > TABLE_WORDS {
            return Err(Failure::TooLarge);
        }
        if self.slices.len() + self.terms.len() + words > TABLE_WORDS {
            self.launch()?;
        }
        self.slices.extend([position, self.terms.len(), terms.len()].map(|word| word as u32));
        self.longest = self.longest.max(terms.len());
        for (position, weight) in terms {
            self.terms.push(position as u32);
            if self.mode == Mode::Weigh {
                self.terms.extend(words_of(weight.into(), self.x.dtype));
            }
        }
        Ok(())
    }

    /// Queues the slices listed since the last call.
    fn launch(&mut self) -> Outcome {
        let (x, output, axis, count) = (&self.x, &self.output, self.axis, self.slices.len() / 3);
        if count == 0 {
            return Ok(());
        }
        let strides =
            [&strides_without(x, axis)[..], &strides_without(output, axis), &strides_of_axis(x.rank(), axis)];
        let cells = Nest::new(&output.shape().with(axis, count), output.layout.order().into_iter(), &strides);
        let teams = Teams::new(cells.count(), self.longest, is_along(&x.layout, |inner| inner == axis));
        let table = [&self.slices[..], &self.terms].concat();
        let mut launch = Launch::new(self.job, source!("sums"), x.dtype);
        launch.flag("is_move", self.mode == Mode::Move).flag("is_adding", self.mode == Mode::Add);
        launch.constant("weight_words", self.weight_words()).flag("is_double", x.dtype == DType::F64);
        launch.read("x", x, x.strides()[axis]).write("out", output, output.strides()[axis]);
        teams.run(launch.table(&table).count("terms", self.slices.len()).nest("cells", &cells))?;
        (self.slices, self.terms, self.longest) = (Vec::new(), Vec::new(), 1);
        Ok(())
    }
}

pub fn resample(
    job: &Job,
    axis: usize,
    filter: &Filter,
    transposed: bool,
    x: &Array,
    output: &Array,
) -> Outcome {
    if x.numel() == 0 {
        return map::fill(job, 0, output);
    }
    let ([inputs, outputs], mut weights) = (filter.sizes(), Vec::new());
    let mut sums = Sums::new(job, Mode::Weigh, axis, x, output);
    let mut columns = vec![Vec::new(); if transposed { inputs } else { 0 }];
    for at in 0..outputs {
        weights.clear();
        let (start, divisor) = filter.weights(at, x.dtype != DType::F64, &mut weights);
        let terms = weights.iter().enumerate().map(|(tap, weight)| (start + tap, weight / divisor));
        if transposed {
            terms.for_each(|(input, weight)| columns[input].push((at, weight)));
        } else {
            sums.add(at, terms)?;
        }
    }
    columns.into_iter().enumerate().try_for_each(|(at, terms)| sums.add(at, terms.into_iter()))?;
    sums.launch()
}

pub fn route(job: &Job, moves: &[Move], inputs: &[Array], output: &Array) -> Outcome {
    let is_one_each = moves.len() == output.shape()[0] && (0..).zip(moves).all(|(row, trip)| trip.to == row);
    let mode = if is_one_each { Mode::Move } else { Mode::Add };
    if !is_one_each {
        map::fill(job, 0, output)?;
    }
    let mut moves = moves.to_vec();
    moves.sort_by_key(|trip| trip.input);
    for trips in moves.chunk_by(|a, b| a.input == b.input) {
        let mut sums = Sums::new(job, mode, 0, &inputs[trips[0].input as usize], output);
        // Each part of a long row but the last fills a table, so no launch has a row twice.
        for row in trips.chunk_by(|a, b| a.to == b.to).flat_map(|row| row.chunks(TABLE_WORDS - 3)) {
            sums.add(row[0].to as usize, row.iter().map(|trip| (trip.from as usize, 1.0)))?;
        }
        sums.launch()?;
    }
    Ok(())
}
