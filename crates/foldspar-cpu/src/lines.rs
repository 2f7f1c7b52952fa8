//! Tensors as bundles of the lines that run along one axis.

use std::ops::Range;

use foldspar_core::View;

use crate::nest::{Nest, step};
use crate::tile::{Direction, Grid};

/// `N` views whose sizes are equal but for one axis. In each grid, a line is a row or a column, as `direction` says.
pub(crate) struct Lines<const N: usize> {
    pub direction: Direction,
    /// The elements of a line of the first view.
    pub length: usize,
    /// The most lines of a bundle.
    pub width: usize,
    neighbours: usize,
    outer: Nest,
    grids: [Grid; N],
}

impl<const N: usize> Lines<N> {
    /// `width` gives the most lines that a bundle may have. The views must not be empty.
    pub fn new(views: [View<'_>; N], axis: usize, width: impl FnOnce(Direction) -> usize) -> Lines<N> {
        let shape = views[0].shape();
        let mut outer = Nest::new(N);
        for other in views[0].layout.order().into_iter().filter(|&other| other != axis) {
            outer.push(shape[other], &views.map(|view| step(view, other)));
        }
        let (neighbours, between) = outer.pop();
        let direction = Direction::choose((shape[axis], step(views[0], axis)), (neighbours, between[0]));
        let grids = std::array::from_fn(|at| {
            let [row, col] = direction.arrange(between[at], step(views[at], axis));
            Grid { first: views[at].first(), row, col }
        });
        Lines {
            direction,
            length: shape[axis],
            width: width(direction).clamp(1, neighbours),
            neighbours,
            outer,
            grids,
        }
    }

    /// The number of bundles.
    pub fn count(&self) -> usize {
        self.outer.count() * self.neighbours.div_ceil(self.width)
    }

    /// Calls `body` with the grids of each of `bundles`, and its number of lines.
    #[inline]
    pub fn visit(&self, bundles: Range<usize>, mut body: impl FnMut([Grid; N], usize)) {
        let per_visit = self.neighbours.div_ceil(self.width);
        for bundle in bundles {
            let (visit, start) = (bundle / per_visit, bundle % per_visit * self.width);
            let [row, col] = self.direction.arrange(start, 0);
            let grids =
                std::array::from_fn(|at| self.grids[at].offset(self.outer.offset(visit, at)).at(row, col));
            body(grids, self.width.min(self.neighbours - start));
        }
    }
}
