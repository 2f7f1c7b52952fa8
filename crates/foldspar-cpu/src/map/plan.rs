//! A program, bound to its operands, as kernel calls per tile.
//!
//! A forward pass computes the values that are the same everywhere. A backward pass then lists the calls that the
//! results still need, and gives each value a place: the operand or output itself if kernels can use that as it
//! lies, and otherwise a register, which is a tile of scratch memory.

use std::ops::Range;

use foldspar_core::op::{Map, Step};
use foldspar_core::{DType, Result, Scalar, View};
use smallvec::SmallVec;

use super::{GRAIN, Operand, Tiling, cost, division_by_zero, kernel, operand, value_type};
use crate::pool;
use crate::scratch::{SCRATCH_BYTES, Scratch, with_scratch};
use crate::simd::Isa;
use crate::tile::{Grid, Kernel, Slot};

/// The elements of a tile when there are no registers to keep in cache.
const LARGEST_TILE: usize = 8192;

/// An index into the grids of a tile: first the views, then one per step for uniform values, then the registers.
type Place = usize;

type PerStep<T> = SmallVec<[T; 32]>;

#[derive(Clone, Copy)]
struct Value {
    /// The step that really gives this value: another one, if this is a `Select` with a uniform test.
    source: usize,
    is_uniform: bool,
    /// The position among the inputs, for an operand that is one.
    input: Option<usize>,
    place: Option<Place>,
}

struct Call {
    kernel: Kernel,
    out: Place,
    args: [Place; 3],
}

pub(super) struct Plan<'a> {
    isa: Isa,
    map: &'a Map,
    tiling: &'a Tiling,
    dtype: DType,
    values: PerStep<Value>,
    uniforms: PerStep<Slot>,
    /// Last first.
    calls: PerStep<Call>,
    registers: usize,
    free: SmallVec<[Place; 8]>,
    cost: usize,
}

impl<'a> Plan<'a> {
    #[inline]
    pub fn new(isa: Isa, map: &'a Map, tiling: &'a Tiling) -> Plan<'a> {
        Plan {
            isa,
            map,
            tiling,
            dtype: value_type(map),
            values: SmallVec::new(),
            uniforms: SmallVec::new(),
            calls: SmallVec::new(),
            registers: 0,
            free: SmallVec::new(),
            cost: 0,
        }
    }

    /// # Safety
    /// The views are those of the tiling, and lie within their storage.
    #[inline]
    pub unsafe fn prepare(&mut self, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.compute_uniforms(inputs)? };
        self.list_calls(inputs, outputs);
        Ok(())
    }

    unsafe fn compute_uniforms(&mut self, inputs: &[View<'_>]) -> Result<()> {
        for (at, &step) in self.map.program.steps().iter().enumerate() {
            let mut value = Value { source: at, is_uniform: true, input: None, place: None };
            let mut slot = Slot::default();
            match step {
                Step::Constant(number) => slot = Slot::new(Scalar::Float(number), self.dtype),
                Step::Operand(at) => match operand(self.map, at) {
                    Operand::Number(&number) => slot = Slot::new(number, self.dtype),
                    Operand::Input(input) => {
                        (value.is_uniform, value.input) = (self.tiling.is_uniform(input), Some(input));
                        if value.is_uniform {
                            let convert = Kernel::convert(self.isa, inputs[input].dtype, self.dtype);
                            // SAFETY: the input is not empty, and a slot holds any element.
                            unsafe { convert.run(&slot.grid_mut(), [&self.tiling.grids[input]], [1, 1]) };
                        }
                    }
                },
                Step::Select(test, a, b) if self.values[usize::from(test)].is_uniform => {
                    let test = self.uniforms[self.values[usize::from(test)].source].is_true(self.dtype);
                    value = self.values[usize::from(if test { a } else { b })];
                }
                _ => {
                    step.map_values(|read| {
                        value.is_uniform &= self.values[usize::from(read)].is_uniform;
                        read
                    });
                    if value.is_uniform {
                        slot = self.evaluate(step)?;
                    }
                }
            }
            self.values.push(value);
            self.uniforms.push(slot);
        }
        Ok(())
    }

    /// The value of a step that reads only uniform values.
    fn evaluate(&self, step: Step) -> Result<Slot> {
        let mut slot = Slot::default();
        if let Some((kernel, reads)) = kernel(self.isa, self.map.compute, step) {
            let args = reads.map(|read| self.uniforms[self.values[read].source].grid());
            // SAFETY: each slot holds one element of the kernel's type.
            if !unsafe { kernel.run(&slot.grid_mut(), args.each_ref(), [1, 1]) } {
                return Err(division_by_zero());
            }
        }
        Ok(slot)
    }

    fn list_calls(&mut self, inputs: &[View<'_>], outputs: &[View<'_>]) {
        let is_in_place = |input: usize| {
            inputs[input].dtype == self.dtype
                && self.tiling.grids[input].is_readable(self.dtype.element_size())
        };
        for value in &mut self.values[..self.map.program.operands()] {
            value.place = value.input.filter(|&input| !value.is_uniform && is_in_place(input));
        }
        for (at, output) in outputs.iter().enumerate() {
            self.store(
                self.map.program.results()[at].into(),
                inputs.len() + at,
                output.dtype,
                outputs.len() == 1,
            );
        }
        for (at, &step) in self.map.program.steps().iter().enumerate().rev() {
            let Value { place: Some(out), is_uniform: false, input, .. } = self.values[at] else { continue };
            if out >= self.first_register() {
                self.free.push(out);
            }
            if let Some((kernel, [a, b, c])) = kernel(self.isa, self.map.compute, step) {
                let args = [self.place(a), self.place(b), self.place(c)];
                self.calls.push(Call { kernel, out, args });
                self.cost += cost(step);
            } else if let Some(input) = input.filter(|&input| input != out) {
                self.convert((input, inputs[input].dtype), (out, self.dtype));
            }
        }
    }

    /// Arranges that `result` reaches the view `output`.
    fn store(&mut self, result: usize, output: Place, dtype: DType, is_only: bool) {
        let at = self.values[result].source;
        let Value { is_uniform, input, place, .. } = self.values[at];
        if !is_only && input.is_some() && place == input {
            // Another output may overwrite this operand before its turn comes.
            self.values[at].place = None;
        }
        // A conversion writes to any grid. It is the only call of a program that returns its operand.
        let fits = input.is_some() || self.tiling.grids[output].col == self.dtype.element_size() as isize;
        let is_straight = dtype == self.dtype && fits && !is_uniform && place.is_none();
        if is_straight && (is_only || (input.is_none() && !self.is_read_after(at, output))) {
            self.values[at].place = Some(output);
        } else {
            let from = self.place(at);
            self.convert((from, self.dtype), (output, dtype));
        }
    }

    /// Whether a step after `at` reads an operand that is the view `output`.
    fn is_read_after(&self, at: usize, output: Place) -> bool {
        let grids = &self.tiling.grids;
        let mut is_read = false;
        for step in &self.map.program.steps()[at + 1..] {
            step.map_values(|read| {
                let input = self.values[usize::from(read)].input;
                is_read |= input.is_some_and(|input| grids[input].first == grids[output].first);
                read
            });
        }
        is_read
    }

    fn convert(&mut self, (from, from_type): (Place, DType), (to, to_type): (Place, DType)) {
        self.calls.push(Call {
            kernel: Kernel::convert(self.isa, from_type, to_type),
            out: to,
            args: [from; 3],
        });
        self.cost += 1;
    }

    /// Where a value is read. Going backward, the first to ask is its last reader, so its register is taken here.
    #[inline(always)]
    fn place(&mut self, value: usize) -> Place {
        let at = self.values[value].source;
        if self.values[at].is_uniform {
            return self.tiling.grids.len() + at;
        }
        let fresh = self.first_register() + self.registers;
        *self.values[at].place.get_or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.registers += 1;
                fresh
            })
        })
    }

    #[inline]
    fn first_register(&self) -> Place {
        self.tiling.grids.len() + self.map.program.steps().len()
    }

    /// # Safety
    /// The plan is prepared, and its views are as [`Backend::run`](foldspar_core::Backend::run) asks.
    #[inline]
    pub unsafe fn run(&self) -> Result<()> {
        let size = self.dtype.element_size();
        // The crossing of long rows and long columns is worth a trip through the second-level cache.
        let is_large = self.tiling.is_crossed && self.tiling.extent.iter().all(|&side| side >= 256);
        let budget = if is_large { 16 * SCRATCH_BYTES } else { SCRATCH_BYTES };
        let capacity = match self.registers {
            0 if !self.tiling.is_crossed => LARGEST_TILE,
            registers => (budget / size / registers.max(2) / 64).max(1) * 64,
        };
        let (tile, [rows, cols]) = (self.tiling.tile(capacity), self.tiling.extent);
        let counts = [rows.div_ceil(tile[0]), cols.div_ceil(tile[1])];
        let grain = GRAIN.div_ceil(tile[0] * tile[1] * self.cost);
        pool::try_split(self.tiling.outer.count() * counts[0] * counts[1], grain, |tiles| {
            with_scratch(self.registers * capacity * size, |scratch| {
                let mut grids = self.grids(scratch, capacity, tile[1]);
                // SAFETY: each register holds a tile, and no other thread has these tiles of the outputs.
                unsafe { self.run_tiles(&mut grids, tile, counts, tiles) }
            })?
        })
    }

    /// [`Plan::run`] on this thread, for a part of the one rectangle of a program of floats.
    ///
    /// # Safety
    /// As for that, and the part exists and is not empty.
    pub unsafe fn run_part(&self, rows: Range<usize>, columns: Range<usize>) {
        let size = self.dtype.element_size();
        let capacity = (SCRATCH_BYTES / 2 / size / self.registers.max(1) / 64).max(1) * 64;
        let (scratch, width) = (Scratch::new(self.registers * capacity * size), columns.len().min(capacity));
        let (mut grids, height) = (self.grids(scratch.first(), capacity, width), capacity / width);
        for row in rows.clone().step_by(height) {
            for col in columns.clone().step_by(width) {
                grids.iter_mut().zip(&self.tiling.grids).for_each(|(grid, whole)| *grid = whole.at(row, col));
                // SAFETY: the caller vouches for the part, and each register holds a tile.
                unsafe { self.run_calls(&grids, [height.min(rows.end - row), width.min(columns.end - col)]) };
            }
        }
    }

    /// The grid of each place, with registers of `capacity` elements in `scratch`.
    #[inline(always)]
    fn grids(&self, scratch: *mut u8, capacity: usize, cols: usize) -> SmallVec<[Grid; 48]> {
        let (mut grids, size) = (SmallVec::new(), self.dtype.element_size());
        self.tiling.grids.iter().for_each(|&grid| grids.push(grid));
        self.uniforms.iter().for_each(|slot| grids.push(slot.grid()));
        for register in 0..self.registers {
            grids.push(Grid::dense(scratch.wrapping_add(register * capacity * size), cols, size));
        }
        grids
    }

    /// Computes one tile. It returns false if it divided an integer by zero.
    #[inline(always)]
    unsafe fn run_calls(&self, grids: &[Grid], extent: [usize; 2]) -> bool {
        let upcoming = [grids[0].end(extent), grids[self.tiling.grids.len() - 1].end(extent)];
        self.calls.iter().rev().all(|&Call { kernel, out, args: [a, b, c] }| {
            // SAFETY: `list_calls` gave arithmetic kernels only places of their type that they can use.
            unsafe { kernel.run_before(upcoming, &grids[out], [&grids[a], &grids[b], &grids[c]], extent) }
        })
    }

    unsafe fn run_tiles(
        &self,
        grids: &mut [Grid],
        tile: [usize; 2],
        counts: [usize; 2],
        tiles: Range<usize>,
    ) -> Result<()> {
        let Tiling { outer, grids: views, extent: [rows, cols], .. } = self.tiling;
        for at in tiles {
            let (band, col) = (at / counts[1], at % counts[1] * tile[1]);
            let (rectangle, row) = (band / counts[0], band % counts[0] * tile[0]);
            for (view, (grid, whole)) in grids.iter_mut().zip(views).enumerate() {
                grid.first = whole.at(row, col).offset(outer.offset(rectangle, view)).first;
            }
            // SAFETY: the caller vouches for the tiles.
            if !unsafe { self.run_calls(grids, [tile[0].min(rows - row), tile[1].min(cols - col)]) } {
                return Err(division_by_zero());
            }
        }
        Ok(())
    }
}
