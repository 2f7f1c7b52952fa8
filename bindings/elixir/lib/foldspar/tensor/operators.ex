defmodule Foldspar.Tensor.Operators do
  @moduledoc false
  # Reads the schemas of the ATen table at compile time, for `Foldspar.Tensor` to define a function for each name.

  @external_resource Path.expand("../../../../../crates/foldspar/src/aten/schemas.txt", __DIR__)
  @schemas File.read!(hd(@external_resource))

  @doc "Each operator's name, the numbers of arguments that it takes, and its documentation."
  def all do
    ~r/^\S+ (\w+)\.(\w+)\((.*)\)/m
    |> Regex.scan(@schemas, capture: :all_but_first)
    |> Enum.group_by(&hd/1)
    |> Enum.map(fn {name, overloads} -> {name, arities(overloads), documentation(name, overloads)} end)
  end

  # A keyword list may follow the positional arguments, and may stand for all but the first.
  defp arities(overloads) do
    counts = for [_, _, parameters] <- overloads, do: parameters |> positional() |> length()
    min(1, Enum.min(counts))..(Enum.max(counts) + 1)
  end

  defp positional(parameters), do: parameters |> String.split("*") |> hd() |> String.split(", ", trim: true)

  defp documentation(name, overloads) do
    lines = for [_, overload, parameters] <- overloads, do: "    #{name}.#{overload}(#{parameters})\n"
    "PyTorch's `aten.#{name}`, with the arguments of one of these.\n\n#{lines}"
  end
end
