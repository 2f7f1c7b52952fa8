defmodule Foldspar.Weights do
  @moduledoc "Files of named tensors."

  alias Foldspar.{Error, Native, Tensor}

  @type t :: %{String.t() => Tensor.t()}

  @doc "Reads a safetensors, `.npz` or `.npy` file, or a state dict of `torch.save`. No code in it is run."
  @spec load(Path.t()) :: {:ok, t} | {:error, Error.t()}
  def load(path), do: Error.capture(fn -> load!(path) end)

  @doc "`load/1`, which raises."
  @spec load!(Path.t()) :: t
  def load!(path) do
    # Reading a pipe or a device might never end.
    with {:ok, %{type: :regular}} <- File.stat(path), {:ok, content} <- File.read(path) do
      Native.read_weights(content)
    else
      {:error, reason} -> raise Error, kind: :io, message: "load: #{path}: #{:file.format_error(reason)}"
      {:ok, _} -> raise Error, kind: :io, message: "load: #{path}: it is not a regular file"
    end
  end

  @doc "Writes a safetensors file, whole or not at all."
  @spec save!(t, Path.t()) :: :ok
  def save!(weights, path), do: Native.save_weights(IO.chardata_to_string(path), Enum.to_list(weights))
end
