//! Shared memory and CUDA IPC.

use std::os::unix::fs::PermissionsExt;
use std::{fs, process, thread};

use foldspar::comm::{Group, GroupOptions};
use foldspar::prelude::*;
use foldspar::{ErrorKind, cuda, memory};
use rustix::process::{Signal, getpid, kill_process};

use super::{MOMENT, PATIENCE, on_processes, on_processes_with};
use crate::cuda::{GPU, MIB, is_real, on_cuda, with_devices};
use crate::double::DOUBLE;
use crate::support::assert_error;
use crate::{VIEWS, assert_same, counting};

/// The permissions of the shared memory that this process has open, and the number of its mappings of any.
fn held() -> (Vec<u32>, usize) {
    let is_ours = |text: &str| text.contains("memfd:foldspar");
    let paths = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| fs::read_link(path).is_ok_and(|to| is_ours(&to.to_string_lossy())));
    let modes = files.map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o777).collect();
    (modes, fs::read_to_string("/proc/self/maps").unwrap().lines().filter(|line| is_ours(line)).count())
}

fn die() -> Result<()> {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!()
}

/// Rank 1 gets views of rank 0's memory, and passes one on to rank 2, whose write rank 0 sees.
fn share_around(group: &Group, device: Device) -> Result<()> {
    let want = counting(&[4, 6, 8], DType::F32)?;
    match group.rank() {
        0 => {
            let mut x = want.to(device)?;
            assert!(!x.is_shared());
            x.share_memory_()?;
            let before = DOUBLE.counts();
            VIEWS.iter().try_for_each(|(_, view)| group.send(&view(&x)?, 1, 0))?;
            let after = DOUBLE.counts();
            assert_eq!((after.device_copies, after.host_copies), (before.device_copies, before.host_copies));
            group.recv(2, 0)?;
            assert_eq!(x.to_cpu().select(2, 3).max()?, [-1.]);
            assert_same(&x.select(2, 4)?, &want.select(2, 4)?, "beside the write");
        }
        1 => {
            let got = VIEWS.map(|_| group.recv(0, 0).unwrap());
            for ((name, view), got) in VIEWS.iter().zip(&got) {
                assert!(got.is_shared() && got.device() == device, "{name}");
                assert_same(got, &view(&want)?, name);
            }
            group.send(&got[0].select(2, 3)?, 2, 0)?;
        }
        _ => {
            let mut column = group.recv(1, 0)?;
            column.fill_(-1)?;
            foldspar::synchronize(device)?;
            group.send(&Tensor::ones([])?, 0, 0)?;
        }
    }
    Ok(())
}

#[test]
fn shared_tensors_pass_with_no_copy() -> Result<()> {
    on_processes(3, |group| share_around(&group, Device::Cpu))
}

#[test]
fn shared_cuda_tensors_pass_with_no_copy() -> Result<()> {
    on_processes(3, |group| with_devices(|| share_around(&group, GPU)))
}

#[test]
fn other_cuda_tensors_arrive_as_copies_on_their_gpu() -> Result<()> {
    on_processes(2, |group| {
        with_devices(|| {
            for device in [0, cuda::device_count() - 1].map(Device::Cuda) {
                for size in [0, 10, MIB] {
                    let want = Tensor::arange(0, size, 1)?;
                    if group.rank() == 0 {
                        let mut x = want.to(device)?;
                        (0..2).try_for_each(|_| group.send(&x, 1, 0))?;
                        x.zero_()?;
                        continue;
                    }
                    let (got, mut target) =
                        (group.recv(0, 0)?, Tensor::zeros_with([size], (DType::I64, GPU))?);
                    group.recv_into(&mut target, 0, 0)?;
                    assert!(got.device() == device && !got.is_shared());
                    assert_same(&got, &want, "new");
                    assert_same(&target, &want, "given");
                }
            }
            Ok(())
        })
    })
}

#[test]
fn threads_send_between_gpus_by_one_peer_copy() -> Result<()> {
    on_cuda(|| {
        let (groups, other) = (Group::in_process(2)?, Device::Cuda(1.min(cuda::device_count() - 1)));
        let (x, mut target) =
            (Tensor::arange_with(0, 9, 1, GPU)?, Tensor::zeros_with([9], (DType::I64, other))?);
        groups[0].send(&x, 1, 0)?;
        groups[1].recv_into(&mut target, 0, 0)?;
        assert!(is_real() || DOUBLE.counts().peer_copies == 1);
        assert_same(&target, &x, "between GPUs");
        Ok(())
    })
}

#[test]
fn shared_memory_is_the_owners_alone_counted_and_given_back() -> Result<()> {
    on_processes(2, |group| {
        let x = match group.rank() {
            0 => Tensor::zeros_shared([MIB], DType::U8).and_then(|x| group.send(&x, 1, 0).map(|()| x)),
            _ => group.recv(0, 0),
        }?;
        assert_eq!(held().0, [0o600]);
        assert_eq!(memory::allocated(Device::Cpu), if group.rank() == 0 { MIB } else { 0 });
        assert_eq!(x.max()?, [0]);
        drop((x, group));
        assert_eq!(held(), (vec![], 0));
        assert_error(
            Tensor::zeros_shared([1 << 50], DType::U8),
            ErrorKind::Memory,
            &["zeros_shared", "on cpu"],
        );
        Ok(())
    })
}

/// What a killed sender has handed over stays valid, and is the receiver's to free.
fn outlive_sender(group: Group, device: Device) -> Result<()> {
    if group.rank() == 0 {
        let mut x = Tensor::ones([MIB]).to(device)?;
        x.share_memory_()?;
        group.send(&x, 1, 1)?;
        return die();
    }
    assert_error(group.recv(0, 0), ErrorKind::Io, &["recv", "rank 0 has died"]);
    assert_error(group.send(&Tensor::ones([1])?, 0, 0), ErrorKind::Io, &["send", "rank 0 has died"]);
    assert_eq!(group.recv(0, 1).to_cpu().min()?, [1.]);
    assert_eq!(held(), (vec![], 0));
    Ok(())
}

#[test]
fn a_killed_peer_is_an_error_and_leaves_nothing() -> Result<()> {
    on_processes_with(2, &[0], |group| outlive_sender(group, Device::Cpu))?;
    let sockets = fs::read_to_string("/proc/net/unix").unwrap();
    assert!(!sockets.contains(&format!("test {} {:?}", process::id(), thread::current().id())));
    Ok(())
}

#[test]
fn cuda_memory_outlives_its_killed_sender() -> Result<()> {
    on_processes_with(2, &[0], |group| with_devices(|| outlive_sender(group, GPU)))
}

#[test]
fn a_send_that_finds_no_room_times_out_and_is_not_delivered() -> Result<()> {
    let name = format!("full {}", process::id());
    let join = |rank| Group::local(&name, rank, 2).unwrap();
    let (sender, receiver) = thread::scope(|scope| {
        let other = scope.spawn(|| join(1));
        (join(0).with_timeout(MOMENT), other.join().unwrap())
    });
    // One fills the ring, and the other the socket.
    for x in [Tensor::ones([10_000])?, Tensor::zeros_shared([1], DType::F32)?] {
        let sent = (0..).take_while(|_| sender.send(&x, 1, 0).is_ok()).count();
        assert_error(
            sender.send(&x, 1, 0),
            ErrorKind::Io,
            &["timed out", "rank 1 to take a message with tag 0"],
        );
        (0..sent).try_for_each(|_| receiver.recv(0, 0).map(drop))?;
        sender.send(&Tensor::full([], 7)?, 1, 0)?;
        assert_eq!(receiver.recv(0, 0)?, [7]);
    }
    Ok(())
}

#[test]
fn a_group_that_cannot_form_is_an_error() {
    let name = format!("unformed {}", process::id());
    let join =
        |rank, size, timeout| Group::local_with(&name, rank, size, GroupOptions::new().timeout(timeout));
    assert_error(join(0, 2, MOMENT), ErrorKind::Io, &["Group", "timed out", "rank 1 to join"]);
    assert_error(join(1, 2, MOMENT), ErrorKind::Io, &["timed out", "rank 0 to join"]);
    assert_error(join(2, 2, MOMENT), ErrorKind::Value, &["no rank 2"]);
    assert_error(join(0, 0, MOMENT), ErrorKind::Value, &["size of 0"]);
    assert_error(Group::in_process(usize::MAX), ErrorKind::Value, &["1 to 1024"]);
    assert_error(Group::local(&"x".repeat(81), 0, 1), ErrorKind::Value, &["the limit is 80"]);
    thread::scope(|scope| {
        scope.spawn(|| assert_error(join(1, 3, PATIENCE), ErrorKind::Value, &["size of 2", "one of 3"]));
        assert_error(join(0, 2, PATIENCE), ErrorKind::Value, &["size of 3", "one of 2"]);
    });
}
