//! The double must fail where a driver would misbehave.

use std::panic::{AssertUnwindSafe, catch_unwind};

use foldspar::Result;
use foldspar_cuda::{Driver, RawStream};

use super::Double;

/// What is done with two streams and 512 bytes that the first is filling.
type Misuse = unsafe fn(&Double, [RawStream; 2], usize) -> Result<()>;

#[test]
fn the_double_catches_each_misuse() -> Result<()> {
    // SAFETY: the double checks every use of its own memory.
    let cases: [(&str, Misuse); 6] = unsafe {
        [
            ("use before an event", |double, [_, other], at| double.fill(other, at..at + 1, 0)),
            ("use before an event", |double, [_, other], at| {
                double.copy(other, at..at + 1, double.allocate(0, 1)?)
            }),
            ("while a stream uses it", |double, _, at| {
                double.free(0, at);
                Ok(())
            }),
            ("double free", |double, _, at| {
                double.synchronize(0).map(|()| (0..2).for_each(|_| double.free(0, at)))
            }),
            ("not allocated", |double, [first, _], at| double.fill(first, at + 512..at + 513, 0)),
            ("leak", |double, _, _| double.synchronize(0).map(|()| double.assert_nothing_leaked())),
        ]
    };
    for (want, misuse) in cases {
        let double = Double::default();
        let (streams, at) = ([double.create_stream(0)?, double.create_stream(0)?], double.allocate(0, 512)?);
        // SAFETY: as above.
        let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
            double.fill(streams[0], at..at + 512, 1).and_then(|()| misuse(&double, streams, at))
        }));
        let panic = outcome.expect_err(want);
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        assert!(text.is_some_and(|text| text.contains(want)), "{text:?} lacks {want:?}");
    }
    Ok(())
}
