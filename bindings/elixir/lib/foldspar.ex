defmodule Foldspar do
  @moduledoc """
  Tensors whose answers are PyTorch's, and its exported models, with no libtorch.

  Start at `Foldspar.Tensor`. `Foldspar.Model` runs a `.pt2` file, `Foldspar.Server` serves one under a
  supervisor, and `Foldspar.Layer` composes layers. This module and `Foldspar.Memory` have what belongs to
  the whole VM.
  """

  alias Foldspar.Native

  @typedoc "Where a tensor lives. `:gpu`, `:cuda`, `:auto` and strings such as `\"gpu:1\"` are also read."
  @type device :: :cpu | :gpu | :cuda | :auto | {:gpu | :cuda, non_neg_integer} | String.t()

  @doc "The devices of this machine, the CPU first."
  @spec devices() :: [device]
  defdelegate devices, to: Native

  @doc "How many threads compute."
  @spec num_threads() :: pos_integer
  defdelegate num_threads, to: Native

  @doc "Sets `num_threads/0`. 0 restores the default: `FOLDSPAR_NUM_THREADS`, or else one for each core."
  @spec set_num_threads(non_neg_integer) :: :ok
  defdelegate set_num_threads(threads), to: Native

  @doc "Seeds the random numbers of all processes."
  @spec manual_seed(non_neg_integer) :: :ok
  defdelegate manual_seed(seed), to: Native

  @doc "Sets how every process prints tensors. It takes the options of `Foldspar.Tensor.repr/2`."
  @spec set_print_options(keyword) :: :ok
  defdelegate set_print_options(options), to: Native
end
