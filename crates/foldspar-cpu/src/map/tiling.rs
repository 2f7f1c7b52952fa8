//! The order in which a map visits its elements.

use foldspar_core::View;
use smallvec::SmallVec;

use crate::nest::{Nest, Offsets, step};
use crate::tile::Grid;

/// Rows shorter than this waste most of a vector, so the loop around them becomes the inner one.
pub(super) const SHORTEST_ROW: usize = 8;

/// The inputs and then the outputs of a map, as equal stacks of rectangles.
pub(super) struct Tiling {
    /// The loops over the rectangles.
    pub outer: Nest,
    /// The first rectangle of each view.
    pub grids: SmallVec<[Grid; 8]>,
    /// The rows and columns of a rectangle.
    pub extent: [usize; 2],
    /// Whether some view is read or written across its rows.
    pub is_crossed: bool,
}

impl Tiling {
    /// The outputs must not be empty.
    #[inline]
    pub fn new(inputs: &[View<'_>], outputs: &[View<'_>]) -> Tiling {
        let model = outputs[0].layout;
        let views = || inputs.iter().chain(outputs);
        let mut outer = Nest::new(inputs.len() + outputs.len());
        let mut steps = Offsets::from_elem(0, inputs.len() + outputs.len());
        let mut add_loop = |axis: usize| {
            for (to, &view) in steps.iter_mut().zip(views()) {
                *to =
                    (axis + view.layout.rank()).checked_sub(model.rank()).map_or(0, |axis| step(view, axis));
            }
            outer.push(model.shape[axis], &steps);
        };
        if model.strides.is_sorted_by(|outer, inner| outer >= inner && *inner > 0) {
            (0..model.rank()).for_each(&mut add_loop);
        } else {
            model.order().into_iter().for_each(&mut add_loop);
        }

        let mut cols = outer.pop();
        let crossing = views().zip(&cols.1).enumerate().find_map(|(operand, (view, col))| {
            let reach = |level: &usize| outer.steps(*level)[operand].unsigned_abs();
            let has_gaps = col.unsigned_abs() > view.dtype.element_size();
            let nearer = (0..outer.depth())
                .filter(|level| has_gaps && (1..col.unsigned_abs()).contains(&reach(level)));
            nearer.min_by_key(reach)
        });
        let mut rows = match crossing {
            Some(level) => outer.remove(level),
            None => outer.pop(),
        };
        let is_narrow = cols.0 < SHORTEST_ROW && rows.0 > cols.0;
        if is_narrow {
            std::mem::swap(&mut rows, &mut cols);
        }
        let grids = views().zip(rows.1.iter().zip(&cols.1));
        let grids = grids.map(|(view, (&row, &col))| Grid { first: view.first(), row, col }).collect();
        Tiling { outer, grids, extent: [rows.0, cols.0], is_crossed: crossing.is_some() || is_narrow }
    }

    /// Matrices of one shape, the last of which is the output, as they are.
    pub fn of_matrices<'a>(views: impl Iterator<Item = View<'a>>, extent: [usize; 2]) -> Tiling {
        let col =
            |view: View<'_>| if extent[1] == 1 { view.dtype.element_size() as isize } else { step(view, 1) };
        let grids: SmallVec<_> =
            views.map(|view| Grid { first: view.first(), row: step(view, 0), col: col(view) }).collect();
        Tiling { outer: Nest::new(grids.len()), grids, extent, is_crossed: false }
    }

    /// Whether the view in this position has one value throughout.
    #[inline]
    pub fn is_uniform(&self, view: usize) -> bool {
        let Grid { row, col, .. } = self.grids[view];
        row == 0 && col == 0 && (0..self.outer.depth()).all(|level| self.outer.steps(level)[view] == 0)
    }

    /// The rows and columns of a tile of at most `capacity` elements, which is a multiple of 64.
    #[inline]
    pub fn tile(&self, capacity: usize) -> [usize; 2] {
        let [rows, cols] = self.extent;
        if rows * cols <= capacity {
            return self.extent;
        }
        if !self.is_crossed {
            return [(capacity / cols).max(1), cols.min(capacity)];
        }
        // Enough rows to use whole cache lines of an operand that lies the other way, and an odd number of lines in
        // each, so that the rows of a register fall in different cache sets.
        let fewest_rows = rows.min((capacity / 512).clamp(32, 64)).min(capacity / 16);
        let tile_cols = cols.min(((capacity / fewest_rows / 16 - 1) | 1) * 16);
        [rows.min(capacity / tile_cols), tile_cols]
    }
}
