//! Recognises memory that comes back while it is still lent out.
//!
//! A tensor that passes to and fro between two libraries would otherwise hold a chain of all its earlier selves,
//! which grows with each trip and is freed by recursion.
//!
//! Missing a loan costs only one such link, so nothing here waits for the lock, and a fork cannot hang on it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use foldspar_core::Storage;

/// The latest loan of the memory that starts at each address.
static LOANS: Mutex<BTreeMap<usize, Weak<Loan>>> = Mutex::new(BTreeMap::new());

/// Keeps a storage alive for a borrower.
pub(super) struct Loan(Arc<Storage>);

impl Loan {
    pub fn new(storage: Arc<Storage>) -> Arc<Loan> {
        let loan = Arc::new(Loan(storage));
        if let Ok(mut loans) = LOANS.try_lock() {
            loans.insert(loan.address(), Arc::downgrade(&loan));
        }
        loan
    }

    fn address(&self) -> usize {
        self.0.memory().as_ptr().addr()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Ok(mut loans) = LOANS.try_lock()
            && loans.get(&self.address()).is_some_and(|latest| latest.strong_count() == 0)
        {
            loans.remove(&self.address());
        }
    }
}

/// A storage that is lent out and holds all of `addresses`.
pub(super) fn holding(addresses: Range<usize>) -> Option<Arc<Storage>> {
    let loan = LOANS.try_lock().ok()?.range(..=addresses.start).next_back()?.1.upgrade()?;
    (addresses.end <= loan.address() + loan.0.memory().size()).then(|| loan.0.clone())
}
