defmodule APITest do
  use ExUnit.Case

  # The functions with a `@spec`, and the types, under their keys in the documentation.
  defp declared(module) do
    {{:ok, specs}, {:ok, types}} = {Code.Typespec.fetch_specs(module), Code.Typespec.fetch_types(module)}
    functions = for {{name, arity}, _} <- specs, do: {:function, name, arity}
    for {_, {name, _, _}} <- types, into: MapSet.new(functions), do: {:type, name, 0}
  end

  test "everything public has documentation and a specification" do
    for module <- Application.spec(:foldspar, :modules),
        not function_exported?(Code.ensure_loaded!(module), :__impl__, 1),
        {:docs_v1, _, _, _, about, _, entries} = Code.fetch_docs(module),
        about != :hidden do
      declared = declared(module)

      lacking =
        for {{_, name, _} = key, _, _, doc, _} <- entries,
            doc != :hidden and name != :__struct__,
            not (match?(%{"en" => _}, doc) and key in declared),
            do: key

      assert {module, is_map(about), lacking} == {module, true, []}
    end
  end
end
