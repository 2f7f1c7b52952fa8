//! Byte counts for people to read.

use std::fmt;

/// Shows as `512 bytes` or `1.5 MiB`.
#[derive(Clone, Copy)]
pub struct Size(pub usize);

impl Size {
    /// As `1572864 bytes (1.5 MiB)`.
    pub fn exact(self) -> String {
        if self.0 < 1024 { self.to_string() } else { format!("{} bytes ({self})", self.0) }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0.max(1).ilog(1024) {
            0 => write!(f, "{} bytes", self.0),
            power => {
                write!(f, "{:.1} {}", self.0 as f64 / 1024f64.powi(power as i32), UNITS[power as usize - 1])
            }
        }
    }
}
