//! Drawing a timeline.

use std::fmt::{self, Write};

use super::recording::{Allocation, Sample, Timeline, keep_largest};
use super::size::Size;

const WIDTH: f64 = 1000.;
const HEIGHT: f64 = 620.;
const LEFT: f64 = 90.;
const RIGHT: f64 = 980.;
/// The top and bottom of the graph of totals, and of the bars of single blocks.
const TOTALS: (f64, f64) = (70., 290.);
const BARS: (f64, f64) = (330., 570.);
const MAX_BARS: usize = 1000;
const MAX_TITLE_CHARS: usize = 100;
const RESERVED_COLOUR: &str = "#c9d7e8";
const ALLOCATED_COLOUR: &str = "#2f6db3";
const UNFREED_COLOUR: &str = "#d9730d";

impl Timeline {
    /// An SVG picture of the allocated and reserved bytes at each step, above a bar for the life of each of
    /// the largest 1,000 blocks. It stays under 250 kB however long the recording.
    pub fn to_svg(&self, title: &str) -> String {
        let mut svg = String::new();
        self.draw(&mut svg, title).expect("writing to a string cannot fail");
        svg
    }

    fn draw(&self, svg: &mut String, title: &str) -> fmt::Result {
        write!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" "#)?;
        writeln!(svg, r#"viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">"#)?;
        writeln!(svg, r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>"#)?;
        writeln!(svg, r#"<text x="{LEFT}" y="28" font-size="17">{}</text>"#, escape(title))?;
        self.draw_totals(svg)?;
        self.draw_bars(svg)?;
        label(svg, LEFT, BARS.1 + 25., "start", "0")?;
        label(svg, RIGHT, BARS.1 + 25., "end", format_args!("{} allocations and frees", self.steps))?;
        writeln!(svg, "</svg>")
    }

    fn x(&self, step: u64) -> f64 {
        LEFT + (RIGHT - LEFT) * step.min(self.steps) as f64 / self.steps.max(1) as f64
    }

    fn draw_totals(&self, svg: &mut String) -> fmt::Result {
        let peak = self.samples.iter().copied().fold(Sample::default(), Sample::max);
        let (allocated, reserved) = (Size(peak.allocated), Size(peak.reserved));
        let legend =
            format!("{}: allocated (dark, peak {allocated}), reserved (light, peak {reserved})", self.device);
        label(svg, LEFT, TOTALS.0 - 12., "start", legend)?;
        let most = peak.reserved.max(peak.allocated).max(1);
        let y = |bytes| height_in(TOTALS, bytes as f64 / most as f64);
        self.draw_area(svg, RESERVED_COLOUR, |sample| y(sample.reserved))?;
        self.draw_area(svg, ALLOCATED_COLOUR, |sample| y(sample.allocated))?;
        (0..=4).map(|quarter| most / 4 * quarter).try_for_each(|bytes| grid_line(svg, y(bytes), bytes))
    }

    fn draw_area(&self, svg: &mut String, colour: &str, y: impl Fn(&Sample) -> f64) -> fmt::Result {
        write!(svg, r#"<path fill="{colour}" d="M{LEFT} {}"#, TOTALS.1)?;
        for (sample, count) in self.samples.iter().zip(1..) {
            write!(svg, "V{:.1}H{:.1}", y(sample), self.x(count * self.steps_per_sample))?;
        }
        writeln!(svg, r#"V{}Z"/>"#, TOTALS.1)
    }

    /// A bar's height above the axis shows the block's size, on a logarithmic scale.
    fn draw_bars(&self, svg: &mut String) -> fmt::Result {
        let mut blocks = self.allocations().to_vec();
        keep_largest(&mut blocks, MAX_BARS);
        let legend = format!("lives of the {} largest blocks, by size (orange: not freed)", blocks.len());
        label(svg, LEFT, BARS.0 - 12., "start", legend)?;
        let powers = || blocks.iter().map(|block| block.size.ilog2());
        let (Some(low), Some(high)) = (powers().min(), powers().max().map(|power| power + 1)) else {
            return Ok(());
        };
        let y =
            |bytes: usize| height_in(BARS, ((bytes as f64).log2() - f64::from(low)) / f64::from(high - low));
        for power in (low..=high).step_by((high - low).div_ceil(8) as usize) {
            grid_line(svg, y(1 << power), 1 << power)?;
        }
        for &Allocation { size, allocated_at, freed_at } in &blocks {
            let (x, y) = (self.x(allocated_at), y(size) - 2.);
            let width = (self.x(freed_at.unwrap_or(self.steps)) - x).max(1.);
            let colour = if freed_at.is_some() { ALLOCATED_COLOUR } else { UNFREED_COLOUR };
            write!(svg, r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="4" fill="{colour}" "#)?;
            writeln!(svg, r#"opacity="0.6"><title>{}</title></rect>"#, Size(size).exact())?;
        }
        Ok(())
    }
}

fn height_in((top, bottom): (f64, f64), share: f64) -> f64 {
    bottom - (bottom - top) * share
}

fn grid_line(svg: &mut String, y: f64, bytes: usize) -> fmt::Result {
    writeln!(svg, r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="black" opacity="0.15"/>"#)?;
    label(svg, LEFT - 8., y + 4., "end", Size(bytes))
}

fn label(svg: &mut String, x: f64, y: f64, anchor: &str, text: impl fmt::Display) -> fmt::Result {
    writeln!(svg, r#"<text x="{x}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

/// The start of `title`, as XML text.
fn escape(title: &str) -> String {
    let mut escaped = String::new();
    for character in title.chars().take(MAX_TITLE_CHARS) {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            // XML has no way to write most of these.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => escaped.push(' '),
            other => escaped.push(other),
        }
    }
    if title.chars().nth(MAX_TITLE_CHARS).is_some() {
        escaped.push('…');
    }
    escaped
}
