//! MPI, under `mpirun`.

use std::{env, thread};

use foldspar::ErrorKind;
use foldspar::comm::{Group, GroupOptions, ReduceOp};
use foldspar::prelude::*;

use super::{MOMENT, PATIENCE, outcome, start};
use crate::assert_same;
use crate::cuda::{GPU, with_devices};
use crate::support::assert_error;

/// Runs `body` under `mpirun`. There it gives `None`, and outside whether the job succeeded and what it printed.
fn launch(
    size: usize,
    options: &str,
    body: impl FnOnce(Group) -> Result<()>,
) -> Result<Option<(bool, String)>> {
    if env::var_os("OMPI_COMM_WORLD_SIZE").is_some() {
        return body(Group::mpi_with(GroupOptions::new().timeout(PATIENCE))?).map(|()| None);
    }
    let command = format!(
        "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 {options} -n {size}"
    );
    Ok(Some(outcome(start(&command.split(' ').collect::<Vec<_>>(), &[]))))
}

fn on_ranks_with(size: usize, options: &str, body: impl FnOnce(Group) -> Result<()>) -> Result<()> {
    if let Some((has_passed, report)) = launch(size, options, body)? {
        assert!(has_passed, "{report}");
    }
    Ok(())
}

const SHARED_MEMORY: &str = "--mca btl self,vader";
/// The way that messages take between machines.
const TCP: &str = "--mca btl self,tcp --mca btl_tcp_if_include lo";

pub fn on_ranks(size: usize, body: impl FnOnce(Group) -> Result<()>) -> Result<()> {
    on_ranks_with(size, TCP, body)
}

#[test]
fn payloads_pass_two_gibibytes() -> Result<()> {
    on_ranks_with(2, SHARED_MEMORY, |group| {
        let count = (1 << 28) + 1000;
        let samples = Tensor::from_vec([5], vec![0, (1 << 27) - 1, 1 << 27, 1 << 28, count as i64 - 1])?;
        let mut x = if group.rank() == 0 { Tensor::arange(0, count, 1)? } else { group.recv(0, 0)? };
        if group.rank() == 0 {
            group.send(&x, 1, 0)?;
        }
        assert_same(&x.index_select(0, &samples)?, &samples, "sent");
        if env::var_os("FOLDSPAR_TEST_FULL").is_some() {
            group.all_reduce(&mut x, ReduceOp::Sum)?;
            x.add_(group.rank())?;
            group.broadcast(&mut x, 1)?;
            assert_same(&x.index_select(0, &samples)?, &samples.mul(2).add(1)?, "summed and broadcast");
        }
        Ok(())
    })
}

#[test]
fn cuda_tensors_go_through_the_host() -> Result<()> {
    on_ranks(2, |group| {
        with_devices(|| {
            let mut x = Tensor::full_with([3], group.rank() + 1, GPU)?;
            group.all_reduce(&mut x, ReduceOp::Sum)?;
            group.send(&x, 1 - group.rank(), 0)?;
            x.zero_()?;
            group.recv_into(&mut x, 1 - group.rank(), 0)?;
            assert!(x.device() == GPU && x == [3; 3]);
            Ok(())
        })
    })
}

#[test]
fn a_message_with_no_room_is_an_error_and_the_next_arrives() -> Result<()> {
    on_ranks(2, |group| {
        if group.rank() == 1 {
            foldspar::memory::set_limit(Device::Cpu, Some(4 << 20));
        }
        group.barrier()?;
        if group.rank() == 0 {
            return [2 << 20, 1].into_iter().try_for_each(|size| group.send(&Tensor::ones([size])?, 1, 0));
        }
        assert_error(group.recv(0, 0), ErrorKind::Memory, &["recv", "the limit is"]);
        assert_eq!(group.recv(0, 0)?, [1.]);
        Ok(())
    })
}

/// Large enough that TCP moves it only while both ranks call MPI.
const MIDWAY: usize = 4 << 20;

/// A tensor that another library could write to, or else a plain one.
fn filled(value: i32, is_borrowed: bool) -> Result<Tensor> {
    let mut x = Tensor::full_with([MIDWAY], value, DType::I32)?;
    if is_borrowed { Tensor::from_dlpack(x.to_dlpack()?) } else { Ok(x) }
}

/// A way for the ranks to wait for each other that moves none of MPI's messages.
fn aside(group: &Group) -> Result<Group> {
    let mut process = Tensor::full([], i64::from(std::process::id()))?;
    group.broadcast(&mut process, 0)?;
    Group::local(&format!("aside {}", process.item::<i64>()?), group.rank(), group.size())
}

#[test]
fn a_tensor_that_changes_after_its_send_timed_out_is_never_taken_as_whole() -> Result<()> {
    on_ranks(2, |group| {
        let aside = aside(&group)?;
        for is_borrowed in [false, true] {
            if group.rank() == 0 {
                let mut x = filled(1, is_borrowed)?;
                aside.barrier()?;
                assert_error(group.with_timeout(MOMENT).send(&x, 1, 0), ErrorKind::Io, &["timed out"]);
                x.fill_(2)?;
                aside.barrier()?;
                group.send(&x, 1, 0)?;
            } else {
                aside.barrier().and_then(|()| aside.barrier())?;
                match group.recv(0, 0) {
                    first if is_borrowed => assert_error(first, ErrorKind::Io, &["rank 0 gave up"]),
                    first => assert_eq!(first.max()?, [1]),
                }
                assert_eq!(group.recv(0, 0).min()?, [2]);
            }
            group.barrier()?;
        }
        Ok(())
    })
}

#[test]
fn a_receive_that_is_given_up_midway_leaves_its_message_or_an_error_in_its_place() -> Result<()> {
    on_ranks(2, |group| {
        let aside = aside(&group)?;
        for (is_borrowed, is_dropped) in [(false, false), (false, true), (true, false), (true, true)] {
            if group.rank() == 0 {
                aside.barrier()?;
                let first = group.isend(&filled(1, false)?, 1, 0)?;
                aside.barrier().and_then(|()| aside.barrier())?;
                first.wait().and_then(|()| group.send(&Tensor::full([], 2)?, 1, 0))?;
                continue;
            }
            let request = group.irecv_into(filled(0, is_borrowed)?, 0, 0)?;
            aside.barrier().and_then(|()| aside.barrier())?;
            // This takes in the label, so that the payload is bound for the target.
            assert_error(group.with_timeout(4 * MOMENT).recv(0, 1), ErrorKind::Io, &["timed out"]);
            if is_dropped {
                drop(request);
            } else {
                assert_error(request.wait_timeout(MOMENT), ErrorKind::Io, &["timed out"]);
            }
            aside.barrier()?;
            match group.recv(0, 0) {
                first if is_borrowed => assert_error(first, ErrorKind::Io, &["given up", "sent again"]),
                first => assert_same(&first?, &filled(1, false)?, "left to the next"),
            }
            assert_eq!(group.recv(0, 0)?, [2]);
        }
        Ok(())
    })
}

#[test]
fn a_rank_that_stops_midway_is_a_timeout_and_the_job_ends() -> Result<()> {
    let job = launch(2, TCP, |group| {
        let mut x = Tensor::full([4 << 20], 1 - group.rank())?;
        if group.rank() == 0 {
            group.barrier()?;
            let _request = group.isend(&x, 1, 0)?;
            loop {
                thread::park();
            }
        }
        group.barrier()?;
        assert_error(group.with_timeout(10 * MOMENT).recv_into(&mut x, 0, 0), ErrorKind::Io, &["timed out"]);
        assert_eq!(x.max()?, [0]);
        println!("the survivor went on");
        Ok(())
    })?;
    assert!(
        job.as_ref()
            .is_none_or(|(has_passed, report)| !has_passed && report.contains("the survivor went on"))
    );
    Ok(())
}
