defmodule Foldspar.Error do
  @moduledoc """
  Any failure of foldspar's. The message names the function, what it got, and what would fit.

  `:overloaded` and `:timeout` come from `Foldspar.Server`, and `:internal` is a fault of foldspar or a device.
  """

  defexception [:kind, :message]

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
  @type t :: %__MODULE__{kind: kind, message: String.t()}

  @doc false
  def capture(function) do
    {:ok, function.()}
  rescue
    error in __MODULE__ -> {:error, error}
  end

  @doc false
  def unwrap!({:ok, result}), do: result
  def unwrap!({:error, error}), do: raise(error)
end
