//! The formulas of sizes in an exported model: a line each for a size, the subject of a range, and a guard. They go into
//! a model that adds 1, which is then run so that they are evaluated.

#![no_main]

use std::fs::File;
use std::sync::LazyLock;

use foldspar::Tensor;
use serde_json::{Value, json};

static GRAPH: LazyLock<Value> = LazyLock::new(|| {
    let file = File::open(foldspar_fuzz::golden("models/guarded.pt2")).unwrap();
    serde_json::from_reader(zip::ZipArchive::new(file).unwrap().by_name("guarded/models/model.json").unwrap())
        .unwrap()
});

libfuzzer_sys::fuzz_target!(|lines: &str| {
    let mut lines = lines.splitn(3, '\n');
    let [size, subject, guard] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let mut graph = GRAPH.clone();
    graph["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = size.into();
    graph["range_constraints"] = json!({ subject: { "min_val": 2, "max_val": 9 } });
    graph["guards_code"] = json!([guard]);
    let none = br#"{"config": {}}"#;
    let file = foldspar_fuzz::package(graph.to_string().as_bytes(), none, none);
    let Some(model) = foldspar_fuzz::load_model(&file) else { return };
    for len in [0, 4, 12] {
        if let Ok(outputs) = model.run(&[&Tensor::zeros([len]).unwrap()]) {
            assert_eq!(outputs[0], vec![1.0; len]);
        }
    }
});
