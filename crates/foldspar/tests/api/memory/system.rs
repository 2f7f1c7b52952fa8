//! What Linux sees, and what it does to the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use foldspar::Result;
use foldspar::memory;

use super::{CPU, MIB, alone, bytes, contents};

/// A figure of this process, in bytes.
fn status(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024
}

#[test]
fn empty_cache_lowers_resident_memory_even_between_live_blocks() -> Result<()> {
    alone(|| {
        let before = status("RssAnon");
        let mut blocks = [1000, 30 * MIB, 1000, 30 * MIB, 1000].map(|size| bytes(size).ok());
        blocks.iter_mut().flatten().for_each(|block| contents(block).fill(7));
        assert!(status("RssAnon") > before + 55 * MIB);
        (blocks[1], blocks[3]) = (None, None);
        memory::empty_cache(CPU);
        assert!(status("RssAnon") < before + MIB && memory::reserved(CPU) < MIB);
        assert!(blocks.iter_mut().flatten().all(|block| *contents(block) == [7; 1000]));
        Ok(())
    })
}

#[test]
fn rationed_address_space_is_taken_in_segments() -> Result<()> {
    alone(|| {
        let most = (status("VmSize") + 256 * MIB) as libc::rlim_t;
        let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
        // SAFETY: the argument is a valid `rlimit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let blocks = (0..30).map(|_| bytes(5 * MIB)).collect::<Result<Vec<_>>>()?;
        assert!(bytes(200 * MIB).err().unwrap().message().contains("no address space"));
        drop(blocks);
        contents(&mut bytes(200 * MIB)?)[200 * MIB - 1] = 1;
        Ok(())
    })
}

#[test]
fn a_child_forked_while_other_threads_allocate_can_allocate() -> Result<()> {
    fn work() -> bool {
        let is_granted = [64, 5000, MIB].map(bytes).iter().all(Result::is_ok);
        memory::empty_cache(CPU);
        is_granted
    }
    // SAFETY: the child uses only the allocators, and leaves without running destructors.
    let status_of_child = || unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(20);
            libc::_exit(i32::from(!work()));
        }
        libc::waitpid(child, &mut status, 0);
        status
    };
    alone(|| {
        assert!(work());
        let is_done = AtomicBool::new(false);
        let failure = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    assert!(work());
                }
            });
            let failure = (0..30).map(|_| status_of_child()).find(|&status| status != 0);
            is_done.store(true, Ordering::Relaxed);
            failure
        });
        assert_eq!(failure, None);
        Ok(())
    })
}
