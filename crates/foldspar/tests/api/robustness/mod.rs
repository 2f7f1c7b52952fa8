//! Promises that hold across the whole library.

mod net;
mod programs;
mod repeats;
mod shortage;
mod stress;
