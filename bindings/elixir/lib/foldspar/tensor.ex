defmodule Foldspar.Tensor do
  @moduledoc """
  An immutable n-dimensional array, with a function for every operator of foldspar's ATen table.

      iex> x = Tensor.from_list([[1.0, 2.0], [3.0, 4.0]])
      iex> x |> Tensor.matmul(x) |> Tensor.add(1) |> Tensor.sum(dim: 1) |> Tensor.to_list()
      [19.0, 39.0]

  ## Operators

  They have PyTorch's names and arguments, in the order of its schemas. Any argument after the first may go in
  a keyword list at the end. Sizes are tuples or lists, `None` is `nil`, and a string may be an atom. Several
  results are a tuple. An in-place operator, such as `add_/2`, returns what its tensor would become.

      iex> {values, indices} = Tensor.topk(Tensor.arange(5, dtype: :float32), 2, largest: false)
      iex> {Tensor.to_list(values), Tensor.to_list(indices)}
      {[0.0, 1.0], [0, 1]}

  ## Slicing

  `tensor[index]` takes one entry, or a list with an entry for each dimension: an integer, a range, `:all`,
  `:ellipsis`, `nil` for a new dimension, a list of positions, or a tensor of positions or booleans. Ranges
  include their end, and negative numbers count from the back. `put_in/3` and its kin give a changed copy.

      iex> x = Tensor.reshape(Tensor.arange(6), {2, 3})
      iex> Tensor.to_list(x[[-1, 1..2]])
      [4, 5]
      iex> Tensor.to_list(put_in(x[[:all, 0]], 9))
      [[9, 1, 2], [9, 4, 5]]

  Every function here raises `Foldspar.Error` when it refuses its arguments.
  """

  @behaviour Access

  alias Foldspar.Native

  # The ballast lets the garbage collector feel the tensor's size.
  @enforce_keys [:ref, :ballast]
  defstruct @enforce_keys

  @typedoc "A reference to a tensor in this VM."
  @opaque t :: %__MODULE__{ref: reference, ballast: binary | nil}

  @typedoc "The type of a tensor's elements."
  @type dtype ::
          :bool
          | :uint8
          | :int8
          | :int16
          | :int32
          | :int64
          | :float16
          | :bfloat16
          | :float32
          | :float64
          | :complex64
          | :complex128

  @typedoc "The size of each dimension. A result is always a tuple."
  @type shape :: tuple | [non_neg_integer]

  @typedoc "The order of the dimensions in memory."
  @type memory_format :: :contiguous | :channels_last | :channels_last_3d

  @typedoc "A number. The VM has no floats that are not finite, so those are atoms."
  @type real :: number | :nan | :infinity | :neg_infinity

  @typedoc "An element of a tensor."
  @type element :: real | boolean | Foldspar.Complex.t()

  @typedoc "An argument of an operator, or the keyword list at the end of them."
  @type argument :: t | element | atom | String.t() | tuple | list

  @typedoc "What an operator gives."
  @type result :: t | element | nil | tuple | [t]

  # Up to this size even a binary that must be copied takes only microseconds.
  @short_binary 16_384

  @doc """
  A tensor of a number or of nested lists. It takes the options of `to/2`.

  Without a `:dtype`, floats become `:float32` and integers `:int64`.
  """
  @spec from_list(element | list, keyword) :: t
  def from_list(data, options \\ []) do
    {dtype, options} = Keyword.pop(options, :dtype)
    tensor = Native.from_list(data, dtype)
    if options == [], do: tensor, else: to(tensor, options)
  end

  @doc """
  A tensor over the row-major, little-endian elements in `binary`, which it shares and keeps alive.

  Only booleans, and a part of a binary that is not aligned for `dtype`, are copied.

      iex> Tensor.to_list(Tensor.from_binary(<<1.5::float-32-little, 2::float-32-little>>, {2}, :float32))
      [1.5, 2.0]
  """
  @spec from_binary(binary, shape, dtype) :: t
  def from_binary(binary, shape, dtype)
      when byte_size(binary) <= @short_binary and (is_list(shape) or tuple_size(shape) <= 64),
      do: Native.from_short_binary(binary, shape, dtype)

  def from_binary(binary, shape, dtype), do: Native.from_binary(binary, shape, dtype)

  @doc """
  A tensor over another library's memory, whose first element is at `address`.

  **This is the one unsafe call.** Nothing can check an address, and a wrong one crashes the VM. Every element
  must stay allocated and valid for as long as this tensor or any view of it lives, and nobody may write to it
  while an operator runs. Otherwise the owner's writes show in the tensor, and in-place operators write there.

    * `:strides` - the step along each dimension, in elements. By default they are row-major.
    * `:device` - where the memory is: `:cpu`, the default, or `{:cuda, index}`.
    * `:owner` - a term to keep alive for as long as the memory is used, such as the other library's resource.
    * `:read_only` - whether to copy before a write. The owner must then never write either.
  """
  @spec from_blob(non_neg_integer, shape, dtype, keyword) :: t
  defdelegate from_blob(address, shape, dtype, options \\ []), to: Native

  for {name, type, meaning} <- [
        {:size, quote(do: tuple), "The size of each dimension."},
        {:strides, quote(do: tuple), "The step between neighbours along each dimension, in elements."},
        {:dim, quote(do: non_neg_integer), "The number of dimensions."},
        {:numel, quote(do: non_neg_integer), "The number of elements."},
        {:element_size, quote(do: pos_integer), "The bytes in one element."},
        {:data_ptr, quote(do: non_neg_integer), "The address of the first element, while the tensor lives."},
        {:dtype, quote(do: dtype), "The type of the elements."},
        {:device, quote(do: Foldspar.device()), "Where the elements are."},
        {:layout, :strided, "How the elements are stored."},
        {:memory_format, quote(do: memory_format), "The format that the strides are closest to."},
        {:is_complex, quote(do: boolean), "Whether the elements are complex."},
        {:is_floating_point, quote(do: boolean), "Whether the elements are real floating-point numbers."},
        {:is_conj, quote(do: boolean), "Whether this is a view whose memory holds the conjugates."},
        {:requires_grad, quote(do: boolean), "Whether `grad/2` can reach this tensor."}
      ] do
    @doc meaning
    @spec unquote(name)(t) :: unquote(type)
    def unquote(name)(tensor), do: Native.property(tensor, unquote(name))
  end

  @doc "The size of dimension `dim`, which counts from the back if it is negative."
  @spec size(t, integer) :: non_neg_integer
  defdelegate size(tensor, dim), to: Native

  @doc "Whether the elements are in `format`, with no gaps."
  @spec is_contiguous(t, memory_format) :: boolean
  defdelegate is_contiguous(tensor, format \\ :contiguous), to: Native

  @doc "The only element."
  @spec item(t) :: element
  def item(tensor), do: op("item", [tensor])

  @doc "Whether the only element is not zero."
  @spec is_nonzero(t) :: boolean
  def is_nonzero(tensor), do: op("is_nonzero", [tensor])

  @doc "The elements as nested lists, or the only one of a tensor with no dimensions."
  @spec to_list(t) :: element | list
  defdelegate to_list(tensor), to: Native

  @doc "The elements in the form that `from_binary/3` reads. A contiguous tensor on the CPU is not copied."
  @spec to_binary(t) :: binary
  def to_binary(tensor), do: Native.shared_binary(tensor) || Native.copied_binary(tensor)

  @doc """
  The tensor with another dtype or device, with those of another tensor, or with the options `:dtype`,
  `:device`, `:memory_format` and `:copy`.

      iex> [1.5, -2.5] |> Tensor.from_list() |> Tensor.to(:int8) |> Tensor.to_list()
      [1, -2]
  """
  @spec to(t, dtype | Foldspar.device() | t | keyword) :: t
  def to(tensor, target)
  def to(tensor, options) when is_list(options), do: Native.to(tensor, options)
  def to(tensor, %__MODULE__{} = other), do: Native.to(tensor, dtype: dtype(other), device: device(other))

  def to(tensor, dtype) when is_atom(dtype) and dtype not in [:cpu, :gpu, :cuda, :auto],
    do: Native.to(tensor, dtype: dtype)

  def to(tensor, device), do: Native.to(tensor, device: device)

  @doc """
  The text that PyTorch prints.

  The options mean what those of `torch.set_printoptions` do: `:precision`, `:threshold`, `:edge_items`,
  `:line_width`, `:sci_mode`, and a `:profile` of `:default`, `:short` or `:full`. `inspect/2` takes them as
  `:custom_options`.

      iex> Tensor.repr(Tensor.from_list([0.5, 1.25]), precision: 2)
      "tensor([0.50, 1.25])"
  """
  @spec repr(t, keyword) :: String.t()
  def repr(tensor, options \\ []), do: Native.repr(tensor, options)

  @doc "The same values as a tensor that `grad/2` can reach, or with `false` as one that has no history."
  @spec requires_grad_(t, boolean) :: t
  defdelegate requires_grad_(tensor, requires_grad \\ true), to: Native

  @doc """
  The gradient of the sum of `output` for each of `inputs`.

      iex> x = Tensor.requires_grad_(Tensor.from_list([1.0, 3.0]))
      iex> x |> Tensor.mul(x) |> Tensor.grad([x]) |> Enum.map(&Tensor.to_list/1)
      [[2.0, 6.0]]
  """
  @spec grad(t, [t]) :: [t]
  defdelegate grad(output, inputs), to: Native

  @doc """
  Calls an operator by its name, which may choose an overload.

  An operator of another library, such as `"torchvision.nms.default"`, takes only keywords.

      iex> Tensor.to_list(Tensor.op("add.Scalar", [Tensor.ones({2}), 2, [alpha: 3]]))
      [7.0, 7.0]
  """
  @spec op(String.t() | atom, [argument]) :: result
  def op(name, arguments) do
    case List.last(arguments) do
      [{key, _} | _] = keywords when is_atom(key) -> Native.call(name, Enum.drop(arguments, -1), keywords)
      _ -> Native.call(name, arguments, [])
    end
  end

  @impl Access
  def fetch(tensor, index), do: {:ok, Native.fetch(tensor, index)}

  @impl Access
  def get_and_update(tensor, index, update) do
    case update.(Native.fetch(tensor, index)) do
      {result, values} -> {result, Native.replace(tensor, index, values)}
      :pop -> pop(tensor, index)
    end
  end

  @impl Access
  def pop(_tensor, _index) do
    raise Foldspar.Error, kind: :value, message: "pop: a tensor cannot lose elements; slice it instead"
  end

  written = for {name, _arity} <- Module.definitions_in(__MODULE__), do: Atom.to_string(name)

  for {name, arities, documentation} <- Foldspar.Tensor.Operators.all(),
      name not in written,
      arity <- arities do
    arguments = Macro.generate_arguments(arity, __MODULE__)
    @doc if(arity == arities.first, do: documentation, else: "See `#{name}/#{arities.first}`.")
    @spec unquote(String.to_atom(name))(unquote_splicing(List.duplicate(quote(do: argument), arity))) ::
            result
    def unquote(String.to_atom(name))(unquote_splicing(arguments)), do: op(unquote(name), unquote(arguments))
  end
end

defimpl Inspect, for: Foldspar.Tensor do
  import Inspect.Algebra

  @print_options [:profile, :precision, :threshold, :edge_items, :line_width, :sci_mode]

  def inspect(tensor, options) do
    whole = if options.limit == :infinity, do: [threshold: :infinity], else: []
    text = Foldspar.Tensor.repr(tensor, whole ++ Keyword.take(options.custom_options, @print_options))

    if String.contains?(text, "\n") do
      lines = text |> String.split("\n") |> Enum.map(&string/1) |> fold_doc(&line/2)
      concat(["#Foldspar.Tensor<", nest(concat(line(), lines), 2), line(), ">"])
    else
      concat(["#Foldspar.Tensor<", text, ">"])
    end
  end
end
