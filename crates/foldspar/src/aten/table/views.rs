//! Operators whose results alias their input.

use super::*;

table! {
    "view" (this: Handle, size: Vec<isize>) => this.view(move |x| x.reshape(&size), |x, new| new.reshape(x.shape()));
}
