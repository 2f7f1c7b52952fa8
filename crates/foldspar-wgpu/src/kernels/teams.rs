//! Shares lines of elements among threads, for `library/team.wgsl` and `library/subgroups.wgsl`.
//!
//! The arrangement follows from the sizes alone, so results repeat bit for bit.

use crate::job::Outcome;
use crate::launch::Launch;
use crate::shader::THREADS;

/// This many threads keep a large GPU busy.
const ENOUGH_THREADS: usize = 1 << 17;

/// A thread's share of a line, where there are lines enough. Longer runs of one total lose accuracy.
const USUAL_SHARE: usize = 32;
const LONGEST_SHARE: usize = 256;

/// Neighbouring threads read this many neighbouring elements.
const COALESCED: usize = 32;

pub struct Teams {
    lines: usize,
    length: usize,
    /// The threads on one line, a power of two.
    lanes: usize,
    /// Whether the elements of a line are neighbours in memory, and not those of different lines.
    is_along: bool,
    /// Each line is cut into this many, and each has a team and a result of its own.
    pub pieces: usize,
}

impl Teams {
    /// One team for each of `lines`, none of which is empty.
    pub fn new(lines: usize, length: usize, is_along: bool) -> Teams {
        let most = if is_along { THREADS } else { THREADS / lines.min(COALESCED).next_power_of_two() };
        let wanted = (length / USUAL_SHARE).max((length / 4).min(ENOUGH_THREADS / lines));
        Teams { lines, length, lanes: wanted.min(most).next_power_of_two(), is_along, pieces: 1 }
    }

    /// Cuts lines that are long, or too few to fill a GPU.
    pub fn in_pieces(self) -> Teams {
        let to_fill = (4 * ENOUGH_THREADS).div_ceil(self.lines * self.lanes).min(self.share() / USUAL_SHARE);
        let pieces = self.share().div_ceil(LONGEST_SHARE).max(to_fill);
        Teams { pieces: self.length.div_ceil(Teams { pieces, ..self }.piece_length()), ..self }
    }

    /// The most elements that one thread has.
    pub fn share(&self) -> usize {
        self.piece_length() / self.lanes
    }

    fn piece_length(&self) -> usize {
        self.length.div_ceil(self.pieces).next_multiple_of(self.lanes)
    }

    pub fn run(&self, launch: &mut Launch<'_>) -> Outcome {
        let teams = THREADS / self.lanes;
        let (blocks, shift) = (self.lines.div_ceil(teams), |count: usize| count.ilog2() as usize);
        launch
            .use_subgroups()
            .count("line_count", self.lines)
            .count("line_length", self.length)
            .count("piece_length", self.piece_length());
        launch.count("lanes", self.lanes).count("lane_shift", if self.is_along { 0 } else { shift(teams) });
        launch.count("teams", teams).count("team_shift", if self.is_along { shift(self.lanes) } else { 0 });
        launch.count("blocks", blocks).run(blocks * self.pieces)
    }
}

/// Whether the dimension of `layout` that is innermost in memory is among those that `is_in_line`.
pub fn is_along(layout: &foldspar_core::Layout, is_in_line: impl Fn(usize) -> bool) -> bool {
    let moves = |&axis: &usize| layout.shape[axis] > 1 && layout.strides[axis] != 0;
    layout.order().into_iter().rfind(moves).is_none_or(is_in_line)
}
