defmodule Foldspar.CUDA do
  @moduledoc """
  NVIDIA's devices, as `torch.cuda` tells of them. Without a driver there are none, and every figure is 0.

  Tensors on `{:cuda, index}` are kept, moved and borrowed there. To compute on a GPU, use `{:gpu, index}`.
  """

  @doc "Whether there is a CUDA device."
  @spec is_available() :: boolean
  def is_available, do: device_count() > 0

  @doc "How many CUDA devices there are."
  @spec device_count() :: non_neg_integer
  def device_count, do: Foldspar.Native.cuda_device_count()

  for {name, figure, meaning} <- [
        {:memory_allocated, :allocated, "The bytes in live tensors"},
        {:max_memory_allocated, :max_allocated, "The peak of `memory_allocated/1`"},
        {:memory_reserved, :reserved, "The bytes that are taken from the driver"},
        {:max_memory_reserved, :max_reserved, "The peak of `memory_reserved/1`"}
      ] do
    @doc "#{meaning} on device `index`."
    @spec unquote(name)(non_neg_integer) :: non_neg_integer
    def unquote(name)(index \\ 0), do: Map.fetch!(Foldspar.Memory.stats({:cuda, index}), unquote(figure))
  end
end
