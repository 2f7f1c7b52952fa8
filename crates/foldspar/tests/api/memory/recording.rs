//! Recordings and their pictures.

use foldspar::Result;
use foldspar::memory::{Recording, Timeline};

use super::{CPU, MIB, alone, bytes};

fn lives(timeline: &Timeline) -> Vec<(usize, u64, Option<u64>)> {
    timeline.allocations().iter().map(|block| (block.size, block.allocated_at, block.freed_at)).collect()
}

#[test]
fn overlapping_recordings_each_see_their_own_stretch() -> Result<()> {
    alone(|| {
        let outer = Recording::start(CPU);
        let first = bytes(100)?;
        let inner = Recording::start(CPU);
        let second = std::thread::spawn(|| bytes(2000)).join().unwrap()?;
        drop((first, Recording::start(CPU)));
        assert_eq!(lives(&inner.finish()), [(2000, 0, None)]);
        drop(second);
        assert_eq!(lives(&outer.finish()), [(100, 0, Some(2)), (2000, 1, Some(3))]);
        Ok(())
    })
}

#[test]
fn a_long_recording_is_bounded_and_keeps_its_peak() -> Result<()> {
    alone(|| {
        let recording = Recording::start(CPU);
        for step in 0..210_000 {
            bytes(if step == 777 { 5 * MIB } else { 1 + step % 1000 })?;
        }
        let timeline = recording.finish();
        assert_eq!(timeline.allocations().len(), 100_000);
        assert!(lives(&timeline).contains(&(5 * MIB, 1554, Some(1555))));
        let svg = timeline.to_svg(&"&".repeat(MIB));
        assert!(svg.len() < 250_000, "{} bytes", svg.len());
        assert!(
            svg.contains("allocated (dark, peak 5.0 MiB)") && svg.contains("420000 allocations and frees")
        );
        Ok(())
    })
}

#[test]
fn a_title_cannot_break_the_picture() {
    let svg = Recording::start(CPU).finish().to_svg("</text><script>a & b\0");
    assert!(svg.contains(">&lt;/text&gt;&lt;script&gt;a &amp; b </text>"), "{svg}");
    assert!(svg.starts_with("<svg ") && svg.ends_with("</svg>\n") && !svg.contains("NaN"), "{svg}");
}
