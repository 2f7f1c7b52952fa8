defmodule Foldspar.Complex do
  @moduledoc "A complex number, as an element of a tensor or an argument of an operator."

  defstruct re: 0.0, im: 0.0

  @typedoc "The real and the imaginary part."
  @type t :: %__MODULE__{re: Foldspar.Tensor.real(), im: Foldspar.Tensor.real()}
end
