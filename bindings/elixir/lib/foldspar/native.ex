defmodule Foldspar.Native do
  @moduledoc false
  # The functions of `native/src`. They raise `Foldspar.Error`.

  @compile {:autoload, false}
  @on_load :load

  def load, do: :foldspar |> Application.app_dir("priv/foldspar") |> to_charlist() |> :erlang.load_nif(0)

  tensors = [property: 2, size: 2, is_contiguous: 2, to: 2, repr: 2, fetch: 2, replace: 3, call: 3]
  gradients = [requires_grad_: 2, grad: 2]
  lists = [from_list: 2, to_list: 1]
  binaries = [from_short_binary: 3, from_binary: 3, from_blob: 4, shared_binary: 1, copied_binary: 1]
  files = [load_model: 2, run_model: 2, load_weights: 1, save_weights: 2]
  engines = [start_engine: 2, reload: 2, engine_signature: 1, stats: 1, submit: 4, withdraw: 1]
  devices = [devices: 0, cuda_device_count: 0]
  memory = [memory_stats: 1, empty_cache: 1, reset_peak_stats: 1, set_limit: 2]
  settings = [num_threads: 0, set_num_threads: 1, manual_seed: 1, set_print_options: 1]

  for {name, arity} <-
        Enum.concat([tensors, gradients, lists, binaries, files, engines, devices, memory, settings]) do
    def unquote(name)(unquote_splicing(List.duplicate(quote(do: _), arity))),
      do: :erlang.nif_error(:not_loaded)
  end
end
