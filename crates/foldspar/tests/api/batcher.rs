use foldspar::data::Batcher;
use foldspar::{ErrorKind, Result, manual_seed};

use crate::support::assert_error;

fn epoch(batcher: &Batcher<'_, usize>) -> Result<Vec<Vec<usize>>> {
    Ok(batcher.epoch()?.map(|batch| batch.into_iter().copied().collect()).collect())
}

#[test]
fn each_epoch_deals_every_item_once_in_an_order_that_the_seed_decides() -> Result<()> {
    let items: Vec<usize> = (0..50).collect();
    let batcher = Batcher::new(&items, 8)?;
    manual_seed(3);
    let (first, second) = (epoch(&batcher)?, epoch(&batcher)?);
    manual_seed(3);
    assert_eq!(epoch(&batcher)?, first);
    assert_ne!(first, second);
    let mut dealt = first.concat();
    dealt.sort_unstable();
    assert_eq!(dealt, items);
    Ok(())
}

#[test]
fn batch_sizes_follow_the_options() -> Result<()> {
    let in_order = |size| Batcher::new(&[0, 1, 2], size).map(|batcher| batcher.shuffle(false));
    assert_eq!(epoch(&in_order(2)?)?, [vec![0, 1], vec![2]]);
    assert_eq!(epoch(&in_order(2)?.drop_last(true))?, [[0, 1]]);
    assert_eq!(epoch(&in_order(usize::MAX)?)?, [[0, 1, 2]]);
    assert!(epoch(&Batcher::new(&[], 2)?)?.is_empty());
    assert_error(in_order(0), ErrorKind::Value, &["Batcher", "1 or more"]);
    Ok(())
}
