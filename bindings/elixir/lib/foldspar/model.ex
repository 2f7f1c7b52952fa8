defmodule Foldspar.Model do
  @moduledoc """
  A model from PyTorch's `torch.export.save`.

      model = Foldspar.Model.load!("model.pt2")
      [scores] = Foldspar.Model.run!(model, [image])

  Any number of processes may run it at once, except that the calls of one that writes to its buffers should
  take turns. `Foldspar.Server` sees to that, and also batches and reloads.
  """

  alias Foldspar.{Call, Error, Native, Tensor}

  @derive {Inspect, only: [:inputs, :outputs, :device]}
  @enforce_keys [:ref, :ballast, :inputs, :outputs, :device]
  defstruct @enforce_keys

  @typedoc "A loaded model. Its weights are freed when no process holds it."
  @opaque t :: %__MODULE__{}

  @typedoc "An input or an output. A size that may vary is `nil`."
  @type port_info :: %{name: String.t(), dtype: Tensor.dtype(), shape: tuple}

  @typedoc "The inputs and the outputs, in order."
  @type signature :: %{inputs: [port_info], outputs: [port_info]}

  @typedoc "A lone tensor, a list in the order of the signature, or a map or keyword list by name."
  @type inputs :: Tensor.t() | [Tensor.t()] | %{(atom | String.t()) => Tensor.t()} | keyword(Tensor.t())

  @doc """
  Reads a `.pt2` file whole, so that nothing that later happens to the file reaches the model.

    * `:device` - where it runs, `:cpu` by default.
    * `:program` - the name of the program, in a package that holds several.
  """
  @spec load(Path.t(), keyword) :: {:ok, t} | {:error, Error.t()}
  def load(path, options \\ []), do: Call.capture(fn -> load!(path, options) end)

  @doc "`load/2`, which raises."
  @spec load!(Path.t(), keyword) :: t
  def load!(path, options \\ []), do: Native.load_model(IO.chardata_to_string(path), options)

  @doc "What the model takes and gives."
  @spec signature(t) :: signature
  def signature(%__MODULE__{} = model), do: Map.take(model, [:inputs, :outputs])

  @doc "Where the model runs."
  @spec device(t) :: Foldspar.device()
  def device(%__MODULE__{device: device}), do: device

  @doc """
  The outputs for `inputs`, which are moved to the model's device. The outputs stay there.

  It runs on a dirty scheduler, and stops before its next kernel if the caller is killed.
  """
  @spec run(t, inputs) :: {:ok, [Tensor.t()]} | {:error, Error.t()}
  def run(model, inputs), do: Call.capture(fn -> run!(model, inputs) end)

  @doc "`run/2`, which raises."
  @spec run!(t, inputs) :: [Tensor.t()]
  def run!(model, inputs), do: Native.run_model(model, Call.inputs(inputs))
end
