// Functions for every kind of number. Each gives `whole`, `less`, `equal`, `is_nan`, `is_nonzero` and its arithmetic.

fn truth(holds: bool) -> T { return select(whole(0), whole(1), holds); }

fn op_select(test: T, yes: T, no: T) -> T { return select(no, yes, is_nonzero(test)); }
fn op_eq(a: T, b: T) -> T { return truth(equal(a, b)); }
fn op_ne(a: T, b: T) -> T { return truth(!equal(a, b)); }
fn op_lt(a: T, b: T) -> T { return truth(less(a, b)); }
fn op_le(a: T, b: T) -> T { return truth(less(a, b) | equal(a, b)); }
fn op_max(a: T, b: T) -> T { return select(b, a, less(b, a) | is_nan(a)); }
fn op_min(a: T, b: T) -> T { return select(b, a, less(a, b) | is_nan(a)); }
fn op_relu(x: T) -> T { return select(x, whole(0), less(x, whole(0))); }
fn op_sign(x: T) -> T { return whole(i32(less(whole(0), x)) - i32(less(x, whole(0)))); }
fn op_conj(x: T) -> T { return x; }
fn op_real(x: T) -> T { return x; }
fn op_imag(x: T) -> T { return whole(0); }

// The order of a sort, in which NaN comes last.
fn sorts_before(a: T, b: T) -> bool { return less(a, b) | (is_nan(b) & !is_nan(a)); }

// Whether `a` is the greater in a search for the greatest, or the lesser in one for the least. NaN wins either.
fn beats(a: T, b: T, is_largest: bool) -> bool {
    return select(less(a, b), less(b, a), is_largest) | (is_nan(a) & !is_nan(b));
}
