//! Training gives the same bits for the same seed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::thread;

use foldspar::optim::clip_grad_norm;
use foldspar::prelude::*;

use super::net::Net;
use crate::support::{alone_with, test_devices};

/// The width and the batch at which the kernels are shared among threads.
const LARGE: [usize; 2] = [192, 128];

/// A hash of every bit of the losses, the weights and the buffers.
fn train(seed: u64, [width, batch]: [usize; 2], device: Device) -> Result<u64> {
    manual_seed(seed);
    let (net, mut results) = (Net::new(width, device)?, Vec::new());
    let mut optimizers = net.optimizers()?;
    for _ in 0..3 {
        net.zero_grad();
        results.push(net.learn(batch)?);
        clip_grad_norm(&net.parameters(), 0.5)?;
        optimizers.iter_mut().try_for_each(|optimizer| optimizer.step())?;
    }
    for entry in net.state_dict()?.iter() {
        results.push(entry?.1);
    }
    let mut hasher = DefaultHasher::new();
    for result in results {
        for number in result.to_vec::<f64>()? {
            assert!(number.is_finite());
            number.to_bits().hash(&mut hasher);
        }
    }
    Ok(hasher.finish())
}

#[test]
fn training_repeats_for_its_seed_alone_on_every_device() -> Result<()> {
    for device in test_devices() {
        let [first, again, other] = [1, 1, 2].map(|seed| train(seed, [8, 6], device).unwrap());
        assert!(first == again && first != other, "{device}: {first}, {again}, {other}");
    }
    Ok(())
}

#[test]
fn training_repeats_in_other_processes_on_any_number_of_threads_and_beside_other_work() -> Result<()> {
    let side_by_side = || {
        let runs = [(); 2].map(|()| thread::spawn(|| train(1, LARGE, Device::Cpu)));
        runs.into_iter().try_for_each(|run| run.join().unwrap().map(|hash| println!("\nhash {hash}")))
    };
    let mut hashes = Vec::new();
    for threads in ["1", "2", "5"] {
        let Some(report) = alone_with(&[("FOLDSPAR_NUM_THREADS", threads)], side_by_side)? else {
            return Ok(());
        };
        hashes.extend(report.lines().filter_map(|line| line.strip_prefix("hash ")).map(String::from));
    }
    assert_eq!(hashes, vec![train(1, LARGE, Device::Cpu)?.to_string(); 6]);
    Ok(())
}
