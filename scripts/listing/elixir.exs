# Lists the documented modules, functions and types of the Elixir package, from the BEAM files in a folder.

[folder] = System.argv()

# The documentation is read from the files, so the native library need not be built.
for file <- folder |> Path.join("Elixir.Foldspar*.beam") |> Path.wildcard() |> Enum.sort(),
    {:docs_v1, _, _, _, about, _, entries} when about != :hidden <- [Code.fetch_docs(file)] do
  IO.puts(file |> Path.basename(".beam") |> String.replace_prefix("Elixir.", ""))

  for {{kind, name, arity}, _, signatures, about, _} <- Enum.sort(entries), about != :hidden do
    IO.puts("    #{kind} #{List.first(signatures, "#{name}/#{arity}") |> String.replace(~r/\s+/, " ")}")
  end
end
