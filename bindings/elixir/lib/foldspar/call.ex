defmodule Foldspar.Call do
  @moduledoc false
  # What the public modules share on their way to `Foldspar.Native`.

  @doc "`{:ok, result}`, or the `Foldspar.Error` that `function` raises as `{:error, error}`."
  def capture(function) do
    {:ok, function.()}
  rescue
    error in Foldspar.Error -> {:error, error}
  end

  @doc "A model's inputs as a list of tensors, or of names and tensors."
  def inputs(%{__struct__: Foldspar.Tensor} = tensor), do: [tensor]
  def inputs(%{} = named), do: Map.to_list(named)
  def inputs(list), do: list
end
