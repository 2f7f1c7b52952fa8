defmodule Support do
  @moduledoc false
  import ExUnit.Assertions

  alias Foldspar.Tensor

  @golden Path.expand("../../../crates/foldspar/tests/golden", __DIR__)

  def golden(path), do: Path.join(@golden, path)

  @doc "One of the models of `export_served.py`."
  def served(name), do: golden("served/#{name}.pt2")

  @doc "The CPU and, if there is one, a GPU."
  def devices, do: Foldspar.devices() |> Enum.reject(&match?({:cuda, _}, &1)) |> Enum.take(2)

  def eventually(condition, tries \\ 3000) do
    cond do
      condition.() -> :ok
      tries == 0 -> flunk("it never came true")
      true -> Process.sleep(10) && eventually(condition, tries - 1)
    end
  end

  def assert_refused(kind, cause, function) do
    error = assert_raise(Foldspar.Error, function)
    assert {error.kind, error.message =~ cause} == {kind, true}, "got #{inspect(error)}"
  end

  def assert_close(got, want, label \\ nil) do
    got = Tensor.to(got, :cpu)
    assert {label, Tensor.dtype(got), Tensor.size(got)} == {label, Tensor.dtype(want), Tensor.size(want)}

    assert Tensor.allclose(got, want, rtol: 1.0e-4, atol: 1.0e-5),
           "#{label}: #{inspect(got)} is not #{inspect(want)}"
  end

  @doc "The bytes in live tensors, once all garbage is gone."
  def allocated do
    Enum.each(Process.list(), &:erlang.garbage_collect/1)
    Foldspar.Memory.stats().allocated
  end
end

# Tests kill servers, and their supervisors report it.
:logger.set_primary_config(:level, :critical)
ExUnit.start(timeout: 300_000)
