//! The `foldspar` command.

mod bench;
mod devices;
mod inspect;
mod model;
mod run;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use foldspar::Result;

/// Runs the models that PyTorch's `torch.export.save` writes, with no libtorch.
#[derive(Parser)]
#[command(name = "foldspar", version)]
enum Command {
    /// Run a model, and save or print its outputs
    Run(run::Run),
    /// Time a model
    Bench(bench::Bench),
    /// Show the inputs, outputs and operators of a model, or the tensors in a file
    Inspect(inspect::Inspect),
    /// Serve the models in a directory over HTTP, in the Open Inference Protocol
    Serve(serve::Serve),
    /// List the devices that models can run on
    Devices(devices::Devices),
    /// Print a script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Does the work, and returns the text for standard output.
    fn execute(self) -> Result<String> {
        match self {
            Command::Run(run) => run.execute(),
            Command::Bench(bench) => bench.execute(),
            Command::Inspect(inspect) => inspect.execute(),
            Command::Serve(serve) => serve.execute(),
            Command::Devices(devices) => Ok(devices.execute()),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "foldspar", &mut script);
                Ok(String::from_utf8_lossy(&script).into_owned())
            }
        }
    }
}

fn main() -> ExitCode {
    let failure = match Command::parse().execute().map(|text| writeln!(io::stdout(), "{text}")) {
        Err(error) => error.to_string(),
        // A reader such as `head` may leave once it has seen enough.
        Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => format!("standard output: {error}"),
        Ok(_) => return ExitCode::SUCCESS,
    };
    let _ = writeln!(io::stderr(), "error: {failure}");
    ExitCode::FAILURE
}
