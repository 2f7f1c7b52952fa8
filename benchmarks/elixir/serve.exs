# The Elixir half of `python/serve.py`: `elixir serve.exs MODEL.pt2 INPUTS.safetensors`.
# Each line of input names a measurement, and is answered with one number.
defmodule Benchmark do
  alias Foldspar.{Model, Server, Tensor, Weights}

  def main([path, inputs]) do
    {model, inputs} = {Model.load!(path), Weights.load!(inputs)}
    for line <- IO.stream(), do: IO.puts(measure(String.trim(line), path, model, inputs))
  end

  # From binaries to binaries.
  defp measure("run", _path, model, inputs) do
    parts = for {name, x} <- inputs, do: {name, Tensor.to_binary(x), Tensor.size(x), Tensor.dtype(x)}

    seconds(fn ->
      inputs = for {name, bytes, size, dtype} <- parts, do: {name, Tensor.from_binary(bytes, size, dtype)}
      model |> Model.run!(inputs) |> Enum.map(&Tensor.to_binary/1)
    end)
  end

  defp measure("model", _path, model, inputs), do: median(fn -> Model.run!(model, inputs) end)

  defp measure("server", path, _model, inputs) do
    {:ok, server} = Server.start_link(path: path)
    median(fn -> Server.run!(server, inputs) end)
  end

  # How often a normal scheduler is held for over a millisecond, in calls that each take much longer.
  defp measure("holds", path, model, inputs) do
    {:ok, server} = Server.start_link(path: path)

    work = fn ->
      x = Tensor.t(Tensor.randn({2048, 2048}))
      x |> Tensor.to_binary() |> Tensor.from_binary({2048, 2048}, :float32) |> Tensor.matmul(x[[:all, 0..63]])
      {Tensor.repr(x), Model.run!(model, inputs), Server.run!(server, inputs), Server.stats(server)}
    end

    # The first calls load modules, which the VM does on a normal scheduler.
    work.()
    :erlang.system_monitor(self(), long_schedule: 1)
    Task.await(Task.async(fn -> Enum.each(1..20, fn _ -> work.() end) end), :infinity)
    :erlang.system_monitor(:undefined)
    {:messages, messages} = Process.info(self(), :messages)
    Enum.count(messages, &match?({:monitor, _, :long_schedule, _}, &1))
  end

  defp median(work), do: 1..20_000 |> Enum.map(fn _ -> seconds(work) end) |> Enum.sort() |> Enum.at(10_000)

  defp seconds(work) do
    start = System.monotonic_time(:nanosecond)
    work.()
    (System.monotonic_time(:nanosecond) - start) / 1.0e9
  end
end

Benchmark.main(System.argv())
