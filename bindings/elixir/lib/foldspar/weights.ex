defmodule Foldspar.Weights do
  @moduledoc "Files of named tensors."

  alias Foldspar.{Call, Error, Native, Tensor}

  @typedoc "A state dict: tensors under their dotted names."
  @type t :: %{String.t() => Tensor.t()}

  @doc """
  Reads a safetensors, `.npz` or `.npy` file, or a state dict of `torch.save`. No code in it is run.

  `path` may also be the JSON index of a sharded model, or a directory with one index or safetensors file.
  """
  @spec load(Path.t()) :: {:ok, t} | {:error, Error.t()}
  def load(path), do: Call.capture(fn -> load!(path) end)

  @doc "`load/1`, which raises."
  @spec load!(Path.t()) :: t
  def load!(path), do: Native.load_weights(IO.chardata_to_string(path))

  @doc "Writes a safetensors file, whole or not at all."
  @spec save(t, Path.t()) :: :ok | {:error, Error.t()}
  def save(weights, path), do: with({:ok, :ok} <- Call.capture(fn -> save!(weights, path) end), do: :ok)

  @doc "`save/2`, which raises."
  @spec save!(t, Path.t()) :: :ok
  def save!(weights, path), do: Native.save_weights(IO.chardata_to_string(path), Enum.to_list(weights))
end
