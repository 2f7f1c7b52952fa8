//! Reading and updating the elements that an index names.
//!
//! A list of slices is a grid of indices that repeats along the other axes. Wherever the index repeats along the
//! innermost loop, whole rows move at once.

use foldspar_core::op::{Binary, Combine};
use foldspar_core::{DType, Element, Error, Layout, Result, Strides, View, with_element};

use crate::nest::{Nest, step};
use crate::scalar::{Number, greater, lesser};
use crate::scratch::Temporary;
use crate::simd::Isa;
use crate::tile::{Grid, Kernel, lane_type, with_type};
use crate::{map, pool};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 15;

/// Shorter rows are not worth a call of a kernel.
const SHORTEST_ROW: usize = 8;

/// The 1-d `index`, laid along `axis` of `like` and repeated along its other axes.
pub(crate) fn spread(index: View<'_>, axis: usize, like: View<'_>) -> Layout {
    let mut strides = Strides::from_elem(0, like.layout.rank());
    strides[axis] = index.layout.strides[0];
    Layout { shape: like.shape().clone(), strides, offset: index.layout.offset }
}

/// Refuses an index outside `axis` of `x`.
///
/// # Safety
/// `index` lies within its storage.
pub(crate) unsafe fn check(index: View<'_>, x: View<'_>, axis: usize) -> Result<()> {
    if index.shape().contains(&0) {
        return Ok(());
    }
    let mut nest = Nest::new(1);
    for axis in index.layout.order().into_iter().filter(|&axis| step(index, axis) != 0) {
        nest.push(index.shape()[axis], &[step(index, axis)]);
    }
    let (size, indices) = (x.shape()[axis], Grid::uniform(index.first()));
    // SAFETY: the offsets are those of the index's elements.
    let read = |offset: isize| unsafe { indices.offset(offset).first.cast::<i64>().read() };
    pool::try_split(nest.count(), 4 * GRAIN, |visits| {
        let mut highest = 0;
        nest.visit(visits, |[offset]| highest = highest.max(read(offset) as u64));
        if highest < size as u64 {
            return Ok(());
        }
        // The first culprit of all, whichever thread found one.
        let mut all = (0..nest.count()).map(|visit| read(nest.offset(visit, 0)));
        let culprit = all.find(|&index| index as u64 >= size as u64).unwrap_or(highest as i64);
        Err(out_of_range(culprit, x, axis))
    })
}

#[cold]
fn out_of_range(index: i64, x: View<'_>, axis: usize) -> Error {
    let shape = x.shape();
    let fit = shape[axis].checked_sub(1).map_or("it is empty".into(), |last| format!("use 0 to {last}"));
    Error::index("index", format!("index {index} is out of range for dimension {axis} of {shape}; {fit}"))
}

/// The innermost loop over the grid of indices. `table` is the operand that is indexed, and `list` has the shape of
/// the grid.
#[derive(Clone, Copy)]
struct Row {
    index: Grid,
    table: Grid,
    list: Grid,
    len: usize,
}

impl Row {
    /// The first row, and the loops around it. `axes` lists the loops, outermost first.
    fn first(
        [index, table, list]: [View<'_>; 3],
        axis: usize,
        axes: impl Iterator<Item = usize>,
    ) -> (Row, Nest) {
        let mut nest = Nest::new(3);
        for at in axes {
            let table_step = if at == axis { 0 } else { step(table, at) };
            nest.push(list.shape()[at], &[step(index, at), table_step, step(list, at)]);
        }
        let (len, steps) = nest.pop();
        let grid = |view: View<'_>, row: isize, col: isize| Grid { first: view.first(), row, col };
        let (index, list) = (grid(index, 0, steps[0]), grid(list, 0, steps[2]));
        (Row { index, table: grid(table, step(table, axis), steps[1]), list, len }, nest)
    }

    #[inline(always)]
    fn offset(&self, [index, table, list]: [isize; 3]) -> Row {
        Row {
            index: self.index.offset(index),
            table: self.table.offset(table),
            list: self.list.offset(list),
            len: self.len,
        }
    }

    fn has_one_index(&self) -> bool {
        self.index.col == 0 && self.len >= SHORTEST_ROW
    }

    #[inline(always)]
    unsafe fn index(&self, col: usize) -> usize {
        // SAFETY: the caller passes a column of the row.
        unsafe { self.index.at(0, col).first.cast::<i64>().read() as usize }
    }

    /// Calls `body` with the addresses of each element in the table and in the list.
    #[inline(always)]
    unsafe fn each<T>(self, body: impl Fn(*mut T, *mut T)) {
        for col in 0..self.len {
            // SAFETY: the column is in the row.
            body(
                self.table.at(unsafe { self.index(col) }, col).first.cast(),
                self.list.at(0, col).first.cast(),
            );
        }
    }
}

/// `torch.gather`. It checks each index as it reads it, since the index is as large as the output.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn gather(axis: usize, x: View<'_>, index: View<'_>, output: View<'_>) -> Result<()> {
    /// Stops at an index that is not below `size`, and gives it.
    unsafe fn elements<T: Element>(row: Row, size: usize) -> Result<(), i64> {
        let Row { mut index, mut table, mut list, len } = row;
        for _ in 0..len {
            // SAFETY: the column is in the row, and the index is in range before it is used.
            unsafe {
                let at = index.first.cast::<i64>().read();
                if at as u64 >= size as u64 {
                    return Err(at);
                }
                list.first.cast::<T>().write(table.at(at as usize, 0).first.cast::<T>().read());
            }
            (index, table, list) = (index.at(0, 1), table.at(0, 1), list.at(0, 1));
        }
        Ok(())
    }
    if output.shape().contains(&0) {
        return Ok(());
    }
    let (first, nest) = Row::first([index, x, output], axis, 0..output.layout.rank());
    let (copy, size) = (Kernel::convert(Isa::current(), x.dtype, x.dtype), x.shape()[axis]);
    let elements: unsafe fn(Row, usize) -> Result<(), i64> = with_element!(x.dtype, T => elements::<T>);
    // SAFETY: a row is copied only if its index is in range, and no other thread has this part of the output.
    let run = |row: Row| unsafe {
        if row.has_one_index() && row.index(0) < size {
            copy.run(&row.list, [&row.table.at(row.index(0), 0)], [1, row.len]);
            return Ok(());
        }
        elements(row, size)
    };
    let outcome = if nest.depth() == 0 {
        let steps = [first.index.col, first.table.col, first.list.col];
        let part = |start: usize| first.offset(steps.map(|step| step * start as isize));
        pool::try_split(first.len, GRAIN, |cols| run(Row { len: cols.len(), ..part(cols.start) }))
    } else {
        pool::try_split(nest.count(), GRAIN.div_ceil(first.len), |rows| {
            let mut outcome = Ok(());
            nest.visit(rows, |at| outcome = outcome.and(run(first.offset(at))));
            outcome
        })
    };
    // SAFETY: the caller vouches for the index. `check` names the first culprit, whichever a thread met.
    outcome.or_else(|culprit| unsafe { check(index, x, axis) }.and(Err(out_of_range(culprit, x, axis))))
}

/// `torch.scatter`, in order.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run), and the index has passed [`check`].
pub(crate) unsafe fn scatter(
    axis: usize,
    combine: Combine,
    [base, index, source]: [View<'_>; 3],
    output: View<'_>,
) -> Result<()> {
    let lane = lane_type(base.dtype);
    // SAFETY: the temporaries have the shapes of the views that they stand for.
    unsafe {
        if lane != base.dtype && combine != Combine::Replace {
            let (wide, source) = (Temporary::copy_of(base, lane)?, Temporary::copy_of(source, lane)?);
            update(axis, combine, wide.view(), index, source.view());
            return map::copy(wide.view(), output);
        }
        if base.first() != output.first() {
            map::copy(base, output)?;
        }
        update(axis, combine, output, index, source);
    }
    Ok(())
}

unsafe fn update(axis: usize, combine: Combine, table: View<'_>, index: View<'_>, source: View<'_>) {
    if source.shape().contains(&0) {
        return;
    }
    let (first, nest) = Row::first([index, table, source], axis, 0..source.layout.rank());
    let (isa, size) = (Isa::current(), table.dtype.element_size());
    let op = match combine {
        Combine::Replace => None,
        Combine::Add => Some(Binary::Add),
        Combine::Mul => Some(Binary::Mul),
        Combine::Max => Some(Binary::Max),
        Combine::Min => Some(Binary::Min),
    };
    let work = source.shape().numel();
    if first.has_one_index() && first.table.col == size as isize && first.list.is_readable(size) {
        let kernel = op.map_or(Kernel::convert(isa, table.dtype, table.dtype), |op| {
            Kernel::binary(isa, table.dtype, op)
        });
        // Each thread updates its own slices of the table, so those of one slice stay in order.
        let slices = table.shape()[axis];
        let threads = if first.len < 64 { 1 } else { pool::num_threads().min(work.div_ceil(GRAIN)) };
        let share = slices.div_ceil(threads);
        pool::run(threads, &|thread| {
            // SAFETY: the indices are in range, and kernels can use these rows.
            nest.visit(0..nest.count(), |offsets| unsafe {
                let row = first.offset(offsets);
                if row.index(0).wrapping_sub(thread * share) < share {
                    let to = row.table.at(row.index(0), 0);
                    kernel.run(&to, [if op.is_some() { &to } else { &row.list }, &row.list], [1, row.len]);
                }
            });
        });
    } else {
        // Elements meet only if they differ in `axis` alone, so the loops outside it are free to share out.
        let independent = source.shape()[..axis].iter().product::<usize>();
        let parts = if nest.count() % independent == 0 { independent } else { 1 };
        let (elements, rows) = (element_updater(combine, table.dtype), nest.count() / parts);
        pool::split(parts, GRAIN.div_ceil(work / parts), |range| {
            // SAFETY: the indices are in range, and no other thread has this part of the table.
            nest.visit(range.start * rows..range.end * rows, |offsets| unsafe {
                elements(first.offset(offsets))
            });
        });
    }
}

fn element_updater(combine: Combine, dtype: DType) -> unsafe fn(Row) {
    macro_rules! updater {
        (|$old:pat_param, $new:ident| $value:expr) => {
            // SAFETY: the caller has checked the indices.
            |row: Row| unsafe {
                row.each::<T>(|to, from| {
                    let ($old, $new) = (to.read(), from.read());
                    to.write($value);
                })
            }
        };
    }
    match combine {
        Combine::Replace => with_element!(dtype, T => updater!(|_, new| new)),
        Combine::Add => with_type!(lane dtype, T => updater!(|old, new| old.plus(new))),
        Combine::Mul => with_type!(lane dtype, T => updater!(|old, new| old.times(new))),
        Combine::Max => with_type!(ordered dtype, T => updater!(|old, new| greater(old, new))),
        Combine::Min => with_type!(ordered dtype, T => updater!(|old, new| lesser(old, new))),
    }
}
