defmodule Foldspar.Memory do
  @moduledoc "The memory that tensors take on each device, over the whole VM."

  alias Foldspar.Native

  @typedoc "The bytes in live tensors, those with the allocator's cache, and the peak of each."
  @type stats :: %{
          allocated: non_neg_integer,
          reserved: non_neg_integer,
          max_allocated: non_neg_integer,
          max_reserved: non_neg_integer
        }

  @doc "The figures of `device`."
  @spec stats(Foldspar.device()) :: stats
  def stats(device \\ :cpu), do: Native.memory_stats(device)

  @doc "Starts the peaks of `stats/1` again from the present figures."
  @spec reset_peak_stats(Foldspar.device()) :: :ok
  defdelegate reset_peak_stats(device \\ :cpu), to: Native

  @doc "Gives the allocator's cache back to the system."
  @spec empty_cache(Foldspar.device()) :: :ok
  defdelegate empty_cache(device \\ :cpu), to: Native

  @doc "Bounds the memory that is reserved on `device`. A call that needs more raises. `nil` lifts the bound."
  @spec set_limit(non_neg_integer | nil, Foldspar.device()) :: :ok
  defdelegate set_limit(bytes, device \\ :cpu), to: Native
end
