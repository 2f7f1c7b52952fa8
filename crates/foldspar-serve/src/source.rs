//! What can be served.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use foldspar::{Result, Tensor};

use crate::Port;

pub(crate) type Function = Arc<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// What an [`Engine`](crate::Engine) serves: a file or a function.
#[derive(Clone)]
pub struct Source(pub(crate) Origin);

#[derive(Clone)]
pub(crate) enum Origin {
    File(PathBuf),
    Function { inputs: Vec<Port>, outputs: Vec<Port>, function: Function },
}

impl Source {
    /// A `.pt2` file. It is read whole, so nothing that later happens to it reaches the model.
    pub fn file(path: impl Into<PathBuf>) -> Source {
        Source(Origin::File(path.into()))
    }

    /// A function from tensors that fit `inputs` to tensors that fit `outputs`. It runs without gradients.
    ///
    /// The warm-up calls it a few times on made-up inputs. If every port's first size varies, and those calls show
    /// that rows do not affect each other, it is given batches. Workers call it side by side, so one that keeps
    /// state should have [`workers`](crate::Options::workers) and [`max_batch`](crate::Options::max_batch) of 1.
    pub fn function(
        inputs: impl Into<Vec<Port>>,
        outputs: impl Into<Vec<Port>>,
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Source {
        Source(Origin::Function {
            inputs: inputs.into(),
            outputs: outputs.into(),
            function: Arc::new(function),
        })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Origin::File(path) => f.debug_tuple("Source").field(path).finish(),
            Origin::Function { inputs, outputs, .. } => {
                f.debug_tuple("Source").field(inputs).field(outputs).finish()
            }
        }
    }
}
