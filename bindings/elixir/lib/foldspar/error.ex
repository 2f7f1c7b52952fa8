defmodule Foldspar.Error do
  @moduledoc """
  Any failure of foldspar's. The message names the function, what it got, and what would fit.

  `:overloaded` and `:timeout` come from `Foldspar.Server`, and `:internal` is a fault of foldspar or a device.
  """

  defexception [:kind, :message]

  @typedoc "What went wrong, for a program to match on. Later releases may add kinds."
  @type kind ::
          :shape
          | :dtype
          | :device
          | :index
          | :value
          | :memory
          | :gradient
          | :format
          | :io
          | :overloaded
          | :timeout
          | :internal

  @typedoc "The exception."
  @type t :: %__MODULE__{kind: kind, message: String.t()}
end
