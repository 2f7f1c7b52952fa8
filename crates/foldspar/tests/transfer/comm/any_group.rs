//! What holds for every kind of group.

use std::thread;
use std::time::Instant;

use foldspar::comm::{Group, ReduceOp};
use foldspar::nn::{Embedding, EmbeddingOptions, Linear};
use foldspar::optim::Adam;
use foldspar::prelude::*;
use foldspar::{Complex32, ErrorKind};

use super::MOMENT;
use crate::support::{assert_close, assert_error};
use crate::{VIEWS, assert_same, counting};

/// More elements than any transport sends eagerly.
const LARGE: usize = 300_000;

/// Makes a test of each function, with that many ranks, for each kind of group.
macro_rules! on_every_group {
    ($($name:ident: $size:literal),* $(,)?) => {
        on_every_group!(@kind threads, crate::comm::on_threads, $($name: $size),*);
        on_every_group!(@kind processes, crate::comm::on_processes, $($name: $size),*);
        #[cfg(feature = "mpi")]
        on_every_group!(@kind mpi, crate::comm::mpi::on_ranks, $($name: $size),*);
    };
    (@kind $kind:ident, $run:path, $($name:ident: $size:literal),*) => {
        mod $kind {$(
            #[test]
            fn $name() -> foldspar::Result<()> {
                $run($size, super::$name)
            }
        )*}
    };
}

on_every_group! {
    every_view_and_dtype_arrives_whole: 2,
    tags_pick_messages_and_each_keeps_its_order: 2,
    both_sides_can_send_before_either_receives: 2,
    a_given_tensor_is_filled_in_place_or_refused: 2,
    a_timeout_is_an_error_and_loses_no_message: 2,
    a_peer_that_has_left_is_an_error: 2,
    threads_share_a_member: 2,
    collectives_give_every_member_the_same: 3,
    collectives_that_do_not_match_fail_everywhere: 2,
    training_in_parallel_matches_one_process: 3,
}

fn every_view_and_dtype_arrives_whole(group: Group) -> Result<()> {
    let mut cases = vec![("large".into(), counting(&[LARGE / 3, 3], DType::I32).t()?)];
    cases.push(("conjugate".into(), Tensor::from_vec([1], vec![Complex32::I]).conj()?));
    cases.push(("with a gradient".into(), Tensor::ones([2])?.with_grad()));
    for &dtype in DType::ALL {
        for (name, view) in VIEWS {
            cases.push((format!("{name} {dtype}"), view(&counting(&[4, 6, 8], dtype)?)?));
        }
    }
    for (name, x) in cases {
        if group.rank() == 0 {
            (0..2).try_for_each(|dst| group.send(&x, dst, u32::MAX))?;
        }
        let got = group.recv(0, u32::MAX)?;
        assert_same(&got, &x, &name);
        assert!(!got.requires_grad());
    }
    assert_error(group.send(&Tensor::ones([1])?, 2, 0), ErrorKind::Value, &["send", "no rank 2", "0 to 1"]);
    assert_error(group.irecv(2, 0), ErrorKind::Value, &["irecv", "no rank 2"]);
    Ok(())
}

fn tags_pick_messages_and_each_keeps_its_order(group: Group) -> Result<()> {
    if group.rank() == 0 {
        group.barrier()?;
        let send = |at: u32| {
            group.isend(&Tensor::full([if at.is_multiple_of(3) { LARGE } else { 1 }], at as i64)?, 1, at % 2)
        };
        return (0..8)
            .map(send)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .try_for_each(|request| request.wait());
    }
    let (first, dropped, second) = (group.irecv(0, 1)?, group.irecv(0, 1)?, group.irecv(0, 1)?);
    assert!(!first.is_completed());
    drop(dropped);
    group.barrier()?;
    assert_eq!(second.wait().max()?, [3]);
    while !first.is_completed() {}
    assert_eq!(first.wait()?, [1]);
    for (tag, want) in [(1, 5), (1, 7), (0, 0), (0, 2), (0, 4), (0, 6)] {
        assert_eq!(group.recv(0, tag).min()?, [want]);
    }
    Ok(())
}

fn both_sides_can_send_before_either_receives(group: Group) -> Result<()> {
    let sizes = || [LARGE; 2].into_iter().chain([10_000; 60]).enumerate();
    for (at, size) in sizes() {
        let mut x = Tensor::full([size], at)?;
        let request = group.isend(&x, 1 - group.rank(), 0)?;
        x.zero_()?;
        request.wait()?;
    }
    for (at, size) in sizes() {
        assert_same(&group.recv(1 - group.rank(), 0)?, &Tensor::full([size], at)?, "in order");
    }
    Ok(())
}

fn a_given_tensor_is_filled_in_place_or_refused(group: Group) -> Result<()> {
    let x = counting(&[LARGE / 3, 3], DType::F32)?;
    if group.rank() == 0 {
        group.barrier()?;
        return (0..6).try_for_each(|_| group.send(&x, 1, 0));
    }
    let target = x.zeros_like()?;
    let (address, early) = (target.data_ptr(), group.irecv_into(target, 0, 0)?);
    group.barrier()?;
    let mut target = early.wait()?;
    assert_eq!(target.data_ptr(), address);
    assert_same(&target, &x, "asked for early");

    target.zero_()?;
    let other_user = target.clone();
    group.recv_into(&mut target, 0, 0)?;
    assert_same(&target, &x, "shared with a clone");
    assert_eq!(other_user.max()?, [0.]);

    let mut columns = Tensor::zeros([3, LARGE / 3]).t()?.with_grad();
    group.recv_into(&mut columns, 0, 0)?;
    assert_same(&columns, &x, "a transposed leaf");

    let misfits =
        [(x.t()?.zeros_like()?, ErrorKind::Shape), (x.zeros_like().to(DType::I32)?, ErrorKind::DType)];
    for (mut misfit, kind) in misfits {
        let wanted = format!("the target is {} {}", misfit.dtype(), misfit.shape());
        assert_error(
            group.recv_into(&mut misfit, 0, 0),
            kind,
            &["recv", "rank 0 sent float32 [100000, 3]", &wanted],
        );
        assert_eq!(misfit.max()?, [0]);
    }
    assert_same(&group.recv(0, 0)?, &x, "after the misfits");
    Ok(())
}

fn a_timeout_is_an_error_and_loses_no_message(group: Group) -> Result<()> {
    let one = Tensor::ones([1])?;
    if group.rank() == 0 {
        group.recv(1, 0)?;
        return group.send(&one, 1, 5);
    }
    let (hasty, start, mut target) = (group.with_timeout(MOMENT), Instant::now(), Tensor::zeros([1])?);
    assert_error(hasty.recv(0, 5), ErrorKind::Io, &["recv", "timed out after 50ms", "tag 5 from rank 0"]);
    assert!(start.elapsed() >= MOMENT);
    assert_error(hasty.recv_into(&mut target, 0, 5), ErrorKind::Io, &["timed out"]);
    assert_error(group.irecv(0, 5)?.wait_timeout(MOMENT), ErrorKind::Io, &["irecv", "timed out"]);
    assert_error(hasty.barrier(), ErrorKind::Io, &["barrier", "timed out"]);
    assert_error(group.barrier(), ErrorKind::Io, &["barrier", "out of step"]);
    group.send(&one, 0, 0)?;
    assert_eq!(group.recv(0, 5)?, [1.]);
    assert_eq!(target, [0.]);
    Ok(())
}

fn a_peer_that_has_left_is_an_error(group: Group) -> Result<()> {
    if group.rank() == 0 {
        // Leaving finishes it.
        return group.isend(&Tensor::ones([LARGE])?, 1, 1).map(drop);
    }
    assert_error(group.recv(0, 0), ErrorKind::Io, &["recv", "rank 0 has left"]);
    assert_eq!(group.recv(0, 1).min()?, [1.]);
    assert_error(group.send(&Tensor::ones([1])?, 0, 0), ErrorKind::Io, &["send", "rank 0 has left"]);
    assert_error(group.barrier(), ErrorKind::Io, &["barrier", "rank 0 has left"]);
    Ok(())
}

fn threads_share_a_member(group: Group) -> Result<()> {
    let (group, peer) = (&group, 1 - group.rank());
    let rally = move |tag: u32| {
        (0..50).try_for_each(|at| {
            group.send(&Tensor::full([], at)?, peer, tag)?;
            assert_eq!(group.recv(peer, tag)?, [at]);
            Ok(())
        })
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|tag| scope.spawn(move || rally(tag))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn collectives_give_every_member_the_same(group: Group) -> Result<()> {
    let rank = group.rank();
    for &dtype in DType::ALL {
        let own = |rank: usize| counting(&[2, 3], DType::I64).add(rank * 30).t().to(dtype);
        let mut x = own(rank)?;
        group.broadcast(&mut x, 1)?;
        assert_same(&x, &own(1)?, &format!("broadcast of {dtype}"));
        x = own(rank)?;
        group.all_reduce(&mut x, ReduceOp::Sum)?;
        assert_same(&x, &own(0).add(own(1)).add(own(2))?, &format!("sum of {dtype}"));
    }
    let cases = [(ReduceOp::Avg, 2.), (ReduceOp::Product, 6.), (ReduceOp::Min, 1.), (ReduceOp::Max, 3.)];
    for (op, want) in cases {
        let mut x = Tensor::new([2], [rank as f64 + 1., if rank == 1 { f64::NAN } else { 0. }])?;
        group.all_reduce(&mut x, op)?;
        assert_close(&x, &Tensor::new([2], [want, f64::NAN])?, &format!("{op:?}"));
    }
    for size in [0, LARGE] {
        let mut x = Tensor::ones([size])?;
        group.all_reduce(&mut x, ReduceOp::Sum)?;
        group.broadcast(&mut x, 2)?;
        assert_same(&x, &Tensor::full([size], 3.)?, "many or none");
    }
    let parts = group.all_gather(&Tensor::full([rank], rank)?)?;
    assert_eq!(Tensor::cat(&parts, 0)?, [1, 2, 2]);
    Ok(())
}

fn collectives_that_do_not_match_fail_everywhere(group: Group) -> Result<()> {
    let rank = group.rank();
    let (mut x, mut uneven) = (Tensor::full([2], rank)?, Tensor::ones([2 + rank])?);
    assert_error(
        group.all_reduce(&mut uneven, ReduceOp::Sum),
        ErrorKind::Value,
        &["float32 [2]", "float32 [3]"],
    );
    assert_error(group.broadcast(&mut x, rank), ErrorKind::Value, &["from rank 0", "from rank 1"]);
    let mixed = if rank == 0 { group.barrier() } else { group.all_gather(&x).map(drop) };
    assert_error(mixed, ErrorKind::Value, &["barrier", "all_gather", "the same call"]);
    assert_error(group.broadcast(&mut x, 2), ErrorKind::Value, &["broadcast", "no rank 2"]);
    assert_error(group.all_reduce(&mut x, ReduceOp::Avg), ErrorKind::DType, &["all_reduce", "int64"]);
    assert_error(group.all_reduce_grads(&[], ReduceOp::Max), ErrorKind::Value, &["Sum or Avg"]);
    assert_eq!(x, [rank as i64; 2]);
    group.barrier()
}

fn training_in_parallel_matches_one_process(group: Group) -> Result<()> {
    // The last rank has nothing to do. Adam would go on moving row 0 if its gradient became dense.
    let steps = [[vec![0i64, 1, 1], vec![1, 4], vec![]], [vec![2], vec![4, 2], vec![]]];
    let train = |op: Option<ReduceOp>, divisor: f64| {
        let embedding = Embedding::from_pretrained_with(
            counting(&[6, 3], DType::F32)?,
            EmbeddingOptions::new().sparse(true),
        )?;
        let (linear, unused) = (Linear::new(3, 2)?, Linear::new(1, 1)?);
        linear.parameters().iter().try_for_each(|param| param.update(|values| values.fill_(0.1)))?;
        let params = [embedding.parameters(), linear.parameters(), unused.parameters()].concat();
        let mut adam = Adam::new(params.clone(), 0.1)?;
        for shares in &steps {
            let words = if op.is_some() { shares[group.rank()].clone() } else { shares.concat() };
            adam.zero_grad();
            if !words.is_empty() {
                let vectors = embedding.forward(&Tensor::from_vec([words.len()], words)?)?;
                linear.forward(&vectors).pow(2).sum().div(divisor).backward()?;
            }
            op.map_or(Ok(()), |op| group.all_reduce_grads(&params, op))?;
            adam.step()?;
        }
        assert!(!unused.weight.get().has_grad());
        params[..3]
            .iter()
            .flat_map(|param| [Ok(param.get().detach()), param.grad()])
            .collect::<Result<Vec<_>>>()
    };
    for (op, divisor) in [(ReduceOp::Sum, 1.), (ReduceOp::Avg, 3.)] {
        for (got, want) in train(Some(op), 1.)?.iter().zip(train(None, divisor)?) {
            assert_close(got, &want, &format!("{op:?}"));
        }
    }
    Ok(())
}
