defmodule Mix.Tasks.Compile.Foldspar do
  @moduledoc """
  Builds the native library with Cargo, and puts it in the application's `priv` directory.

  `FOLDSPAR_GPU=0` leaves the GPU back end out, which builds sooner. `FOLDSPAR_NIF` names a library that is
  already built, to use instead.
  """
  use Mix.Task.Compiler

  @impl true
  def run(_arguments) do
    library = System.get_env("FOLDSPAR_NIF") || build()
    File.regular?(library) || Mix.raise("there is no native library at #{library}")
    extension = if match?({:win32, _}, :os.type()), do: "dll", else: "so"
    installed = Path.join(Mix.Project.app_path(), "priv/foldspar.#{extension}")
    if stamp(installed) == stamp(library), do: {:noop, []}, else: {install(library, installed), []}
  end

  defp build do
    cargo = System.find_executable("cargo") || Mix.raise("foldspar needs cargo; install Rust with rustup")
    features = if System.get_env("FOLDSPAR_GPU") == "0", do: ["--no-default-features"], else: []
    arguments = ~w(build --release --message-format=json-render-diagnostics) ++ features

    with {messages, 0} <- System.cmd(cargo, arguments, cd: Path.join(__DIR__, "native")),
         [_, path] <- Regex.run(~r/"([^"]*foldspar_nif\.(?:so|dylib|dll))"/, messages) do
      Macro.unescape_string(path)
    else
      _ -> Mix.raise("cargo could not build foldspar's native library")
    end
  end

  defp stamp(path), do: with({:ok, stat} <- File.stat(path), do: {stat.size, stat.mtime})

  # A running VM has the old file mapped, so it is replaced and never overwritten.
  defp install(library, installed) do
    File.mkdir_p!(Path.dirname(installed))
    File.cp!(library, installed <> ".new")
    File.touch!(installed <> ".new", File.stat!(library).mtime)
    File.rename!(installed <> ".new", installed)
  end
end

defmodule Foldspar.MixProject do
  use Mix.Project

  def project do
    [
      app: :foldspar,
      version: "0.1.0",
      elixir: "~> 1.14",
      description: "Tensors, PyTorch's exported models and a batching server, with no libtorch.",
      compilers: [:foldspar | Mix.compilers()]
    ]
  end
end
