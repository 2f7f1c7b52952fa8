use foldspar::ErrorKind;
use foldspar::Reduction::{BatchMean, Mean, None as Each, Sum};
use foldspar::prelude::*;

use crate::support::assert_error;
use crate::support::golden::golden;

fn reduced(loss: impl Fn(Reduction) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    [Mean, Sum, Each].into_iter().map(loss).collect()
}

fn smoothed([x, target, weight]: [&Tensor; 3], ignored: i64) -> Result<Vec<Tensor>> {
    let options = ClassLossOptions::new().weight(weight.to(x)?).ignore_index(ignored).label_smoothing(0.2);
    reduced(|reduction| x.cross_entropy(target, options.clone().reduction(reduction)))
}

#[test]
fn losses_are_pytorchs() {
    golden!("loss",
        "cross_entropy" => |x, target| reduced(|reduction| x.cross_entropy(target, reduction)),
        "smoothed" => |x, target, weight| smoothed([x, target, weight], 1),
        "smoothed probabilities" => |x, target, weight| smoothed([x, target, weight], -100),
        "nll_loss" => |x, target, weight| x.nll_loss(target, ClassLossOptions::new().weight(weight.to(x)?)),
        "mse_loss" => |x, y| reduced(|reduction| x.mse_loss(y, reduction)),
        "l1_loss" => |x, y| x.l1_loss(y, Mean),
        "smooth_l1_loss" => |x, y| Ok((x.smooth_l1_loss(y, 0.0, Mean)?, x.smooth_l1_loss(y, 1.5, Mean)?)),
        "huber_loss" => |x, y| x.huber_loss(y, 1.5, Each),
        "kl_div" => |x, y| x.kl_div(y, false, BatchMean),
        "kl_div of logarithms" => |x, y| x.kl_div(y, true, Each),
        "poisson_nll_loss" => |x, y| x.poisson_nll_loss(y, Mean),
        "binary_cross_entropy" => |x, y, weight| {
            x.binary_cross_entropy(y, BinaryLossOptions::from(Each).weight(weight.to(x)?))
        },
        "with logits" => |x, y, weight| {
            let options = BinaryLossOptions::from(Each).weight(weight.to(x)?).pos_weight(weight.to(x).add(1)?);
            Ok((x.binary_cross_entropy_with_logits(y, Mean)?, x.binary_cross_entropy_with_logits(y, options)?))
        },
        "margin_ranking_loss" => |a, b, y| a.margin_ranking_loss(b, y, 0.5, Each),
        "hinge_embedding_loss" => |x, y| x.hinge_embedding_loss(y, 0.5, Each),
        "soft_margin_loss" => |x, y| x.soft_margin_loss(y, Mean),
        "cosine_embedding_loss" => |a, b, y| a.cosine_embedding_loss(b, y, -0.2, Each),
        "triplet_margin_loss" => |x, near, far| {
            let options = TripletLossOptions::new().margin(2.0).p(1.0).swap(true);
            Ok((x.triplet_margin_loss(near, far, Mean)?, x.triplet_margin_loss(near, far, options)?))
        },
    );
}

#[test]
fn bad_losses_are_refused() -> Result<()> {
    use ErrorKind::{DType as Type, Index, Shape, Value};
    let (x, two, classes) = (Tensor::ones([2, 3])?, Tensor::ones([2])?, Tensor::new([2], [0i64, 2])?);
    let (class, binary) = (ClassLossOptions::new, BinaryLossOptions::new);
    #[rustfmt::skip]
    let cases: [(_, _, &[&str]); _] = [
        (x.cross_entropy(&classes.add(1)?, Mean), Index, &["cross_entropy", "3"]),
        (x.cross_entropy(&classes.sub(1)?, Mean), Index, &["cross_entropy", "-1"]),
        (x.cross_entropy(&two, Mean), Type, &["cross_entropy", "float32"]),
        (x.cross_entropy(&classes.unsqueeze(1)?, Mean), Shape, &["cross_entropy", "[2, 1]", "[2]"]),
        (x.cross_entropy(&classes, class().weight(two.clone())), Shape, &["cross_entropy", "weight", "[3]"]),
        (x.cross_entropy(&classes, class().label_smoothing(1.5)), Value, &["cross_entropy", "1.5"]),
        (x.sum().nll_loss(&classes, Mean), Index, &["nll_loss", "0-dim"]),
        (x.mse_loss(&two, Mean), Shape, &["mse_loss", "[2, 3]", "[2]"]),
        (x.smooth_l1_loss(&x, -1.0, Mean), Value, &["smooth_l1_loss", "beta"]),
        (x.huber_loss(&x, 0.0, Mean), Value, &["huber_loss", "delta"]),
        (x.add(1).binary_cross_entropy(&x, Mean), Value, &["binary_cross_entropy", "6 of the input"]),
        (x.binary_cross_entropy(&x.mul(f64::NAN)?, Mean), Value, &["binary_cross_entropy", "target"]),
        (x.binary_cross_entropy(&x, binary().pos_weight(x.clone())), Value, &["pos_weight", "logits"]),
        (x.binary_cross_entropy_with_logits(&x.select(0, 0)?, Mean), Shape, &["with_logits", "[3]", "[2, 3]"]),
        (two.binary_cross_entropy_with_logits(&two, binary().weight(x.t()?)), Shape, &["with_logits", "[3, 2]"]),
        (x.margin_ranking_loss(&x, &two, 0.0, Mean), Shape, &["margin_ranking_loss", "[2]"]),
        (x.cosine_embedding_loss(&x, &x, 0.0, Mean), Shape, &["cosine_embedding_loss", "a target per row"]),
        (x.triplet_margin_loss(&x, &x, TripletLossOptions::new().margin(0.0)), Value, &["triplet", "margin"]),
    ];
    cases.into_iter().for_each(|(result, kind, words)| assert_error(result, kind, words));
    Ok(())
}
