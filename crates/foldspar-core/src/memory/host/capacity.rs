//! How much memory the machine can really supply.
//!
//! Linux promises more than it has, and kills the process that comes to use it. Asking first turns that
//! into an error. Windows refuses by itself.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Keeps sums and roundings of sizes from overflowing.
const MOST: usize = isize::MAX as usize / 2;

/// Memory and swap, or the limit of the process's control group if that is less.
pub fn total() -> usize {
    // Not a `OnceLock`, which a fork could leave locked.
    static TOTAL: AtomicUsize = AtomicUsize::new(0);
    if TOTAL.load(Ordering::Relaxed) == 0 {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let bounds = [
            meminfo(["MemTotal", "SwapTotal"]).or_else(physical),
            group_limit(&groups, Path::new("/sys/fs/cgroup")),
        ];
        TOTAL.store(bounds.into_iter().flatten().fold(MOST, usize::min), Ordering::Relaxed);
    }
    TOTAL.load(Ordering::Relaxed)
}

/// The memory and swap that no process is using now.
pub fn available() -> Option<usize> {
    meminfo(["MemAvailable", "SwapFree"])
}

#[cfg(unix)]
fn physical() -> Option<usize> {
    // SAFETY: `sysconf` has no preconditions.
    let ask = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
    ask(libc::_SC_PHYS_PAGES)?.checked_mul(ask(libc::_SC_PAGESIZE)?)
}

#[cfg(not(unix))]
fn physical() -> Option<usize> {
    None
}

fn meminfo(names: [&str; 2]) -> Option<usize> {
    sum_of_fields(&fs::read_to_string("/proc/meminfo").ok()?, names)
}

fn sum_of_fields(meminfo: &str, names: [&str; 2]) -> Option<usize> {
    let [a, b] = names.map(|name| {
        let value = meminfo.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        value.trim().strip_suffix(" kB")?.parse::<usize>().ok()
    });
    (a? + b?).checked_mul(1024)
}

/// The least limit on the control groups listed in `groups` and their ancestors, in either version.
fn group_limit(groups: &str, root: &Path) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (tree, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| fs::read_to_string(tree.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn meminfo_fields_are_summed_in_bytes() {
        let text = "MemTotal:       1000 kB\nMemFree:   5 kB\nSwapTotal:        24 kB\n";
        assert_eq!(sum_of_fields(text, ["MemTotal", "SwapTotal"]), Some(1 << 20));
        assert_eq!(sum_of_fields(text, ["MemAvailable", "SwapTotal"]), None);
    }

    #[test]
    fn the_tightest_control_group_counts() -> std::io::Result<()> {
        let root = std::env::temp_dir().join(format!("foldspar-cgroup-{}", std::process::id()));
        fs::create_dir_all(root.join("pod/job"))?;
        fs::create_dir_all(root.join("memory"))?;
        fs::write(root.join("pod/memory.max"), "5000\n")?;
        fs::write(root.join("pod/job/memory.max"), "max\n")?;
        fs::write(root.join("memory/memory.limit_in_bytes"), "7000\n")?;
        let cases = [
            ("version 2, set on the parent", "0::/pod/job\n", Some(5000)),
            ("version 1, seen from a container", "4:memory:/docker/abc\n1:cpu:/pod\n", Some(7000)),
            ("no limit", "0::/\n", None),
        ];
        for (name, groups, want) in cases {
            assert_eq!(group_limit(groups, &root), want, "{name}");
        }
        fs::remove_dir_all(root)
    }
}
