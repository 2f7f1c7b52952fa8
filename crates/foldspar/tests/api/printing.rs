use foldspar::autograd::{self, Function};
use foldspar::prelude::*;
use foldspar::{PrintOptions, print_options, set_print_options};
use serde_json::Value;

use crate::support::golden::{cases, decode};

fn options(recorded: &Value) -> PrintOptions {
    let mut options = match recorded["profile"].as_str() {
        Some("short") => PrintOptions::short(),
        Some("full") => PrintOptions::full(),
        _ => PrintOptions::new(),
    };
    let PrintOptions { precision, threshold, edge_items, line_width, sci_mode, .. } = &mut options;
    for (field, key) in [
        (precision, "precision"),
        (threshold, "threshold"),
        (edge_items, "edgeitems"),
        (line_width, "linewidth"),
    ] {
        *field = recorded[key].as_u64().map_or(*field, |value| value as usize);
    }
    *sci_mode = recorded["sci_mode"].as_bool();
    options
}

fn text(tensor: &Tensor) -> String {
    tensor.display_with(PrintOptions::new()).to_string()
}

#[test]
fn text_is_pytorchs_character_for_character() -> Result<()> {
    for case in cases("printing").iter().filter(|case| case["op"].is_null()) {
        let (values, shape) =
            (decode(&case["values"])?, serde_json::from_value::<Vec<usize>>(case["shape"].clone()).unwrap());
        let places: Vec<i64> =
            (0..shape.iter().product()).map(|at: usize| (at % values.numel()) as i64).collect();
        let mut tensor = values.index_select(0, &Tensor::from_list(places)?).reshape(&shape[..])?;
        tensor.set_requires_grad(case["grad"] == true);
        let (got, want) =
            (tensor.display_with(options(&case["options"])).to_string(), case["text"].as_str().unwrap());
        assert!(got == want, "with {}:\n{got}\n{want}", case["options"]);
    }
    Ok(())
}

#[test]
fn results_name_their_grad_fn_as_pytorch_does() -> Result<()> {
    let (x, classes) = (Tensor::ones([2, 2])?.with_grad(), Tensor::from_list([0i64, 1])?);
    let results = [
        ("add", x.add(&x)),
        ("sub", x.sub(1)),
        ("mul", x.mul(2)),
        ("div", x.div(&x)),
        ("neg", x.neg()),
        ("exp", x.exp()),
        ("tanh", x.tanh()),
        ("relu", x.relu()),
        ("sigmoid", x.sigmoid()),
        ("sum", x.sum()),
        ("sum_dim", x.sum_dim(0, false)),
        ("mean", x.mean()),
        ("mean_dim", x.mean_dim(0, true)),
        ("max", x.max()),
        ("max_dim", x.max_dim(0, false).map(|(values, _)| values)),
        ("matmul", x.matmul(&x)),
        ("linear", x.linear(&x, Some(&x.select(0, 0)?))),
        ("softmax", x.softmax(1)),
        ("log_softmax", x.log_softmax(1)),
        ("mse_loss", x.mse_loss(&x.t()?, Reduction::Mean)),
        ("cross_entropy", x.cross_entropy(&classes, Reduction::Mean)),
        ("embedding", classes.embedding(&x)),
        ("reshape", x.reshape([4])),
        ("t", x.t()),
        ("transpose", x.transpose(0, 1)),
        ("permute", x.permute([1, 0])),
        ("unsqueeze", x.unsqueeze(0)),
        ("expand", x.expand([2, 2, 2])),
        ("narrow", x.narrow(0, 0, 1)),
        ("select", x.select(0, 0)),
        ("cat", Tensor::cat(&[&x, &x], 0)),
        ("stack", Tensor::stack(&[&x, &x], 0)),
        ("to", x.to(DType::F64)),
        ("copy", x.copy()),
        ("var", x.var()),
        ("std", x.std_dim(0, false)),
        ("norm", x.norm()),
        ("flip", x.flip(0)),
        ("roll", x.roll(1, 0)),
        ("repeat", x.repeat([2, 1])),
        ("trace", x.trace()),
        ("log1p", x.log1p()),
        ("movedim", x.movedim(0, 1)),
        ("add_scaled", x.add_scaled(&x, 2)),
        ("gelu_tanh", x.gelu_tanh()),
        ("masked_select", x.masked_select(&x.gt(0)?)),
        ("batch_norm", x.batch_norm(None)),
        ("group_norm", x.group_norm(1, None, None, 1e-5)),
        ("max_pool2d", x.reshape([1, 1, 2, 2]).max_pool2d(2)),
        ("avg_pool2d", x.reshape([1, 1, 2, 2]).avg_pool2d(2)),
        ("with_logits", x.binary_cross_entropy_with_logits(&x.detach(), Reduction::Mean)),
    ];
    let (recorded, mut wrong) = (cases("printing"), Vec::new());
    for (op, result) in results {
        let want = recorded.iter().find(|case| case["op"] == op).unwrap()["grad_fn"].as_str().unwrap();
        let got = text(&result?);
        if !got.ends_with(&format!(" grad_fn=<{want}>)")) {
            wrong.push(format!("{op}: {got} lacks {want}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

#[test]
fn a_users_function_is_named_after_its_type() -> Result<()> {
    struct Pass;
    impl Function for Pass {
        fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
            Ok(inputs.to_vec())
        }
        fn backward(&self, _: &[Tensor], _: &[Tensor], grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
            Ok(vec![Some(grads[0].clone())])
        }
    }
    assert_eq!(
        text(&autograd::apply(Pass, &[&Tensor::ones([])?.with_grad()])?[0]),
        "tensor(1., grad_fn=<PassBackward>)"
    );
    Ok(())
}

#[test]
fn views_print_as_their_copies_and_only_what_is_shown_is_read() -> Result<()> {
    let x = Tensor::randn([40, 50]).mul(foldspar::Complex32::new(1., 2.)).narrow(1, 3, 45).adjoint()?;
    assert_eq!(text(&x), text(&x.resolve_conj().contiguous()?));
    let huge = Tensor::ones([])?.expand([1 << 28, 1 << 28])?;
    assert_eq!(text(&huge), text(&Tensor::ones([40, 40])?));
    assert!(huge.display_with(PrintOptions::full()).to_string().contains("cannot be allocated"));
    Ok(())
}

/// No other test depends on the process's options.
#[test]
fn the_process_has_options_that_a_format_string_overrides() -> Result<()> {
    let (x, before) = (Tensor::new([1], [0.123456])?, print_options());
    assert_eq!(format!("{x} {x:?} {x:.1}"), "tensor([0.1235]) tensor([0.1235]) tensor([0.1])");
    set_print_options(PrintOptions::new().precision(5));
    let elsewhere = std::thread::spawn(move || x.to_string()).join();
    set_print_options(before);
    assert_eq!(elsewhere.unwrap(), "tensor([0.12346])");
    Ok(())
}
