defmodule Foldspar.Layer do
  @moduledoc """
  Layers for inference, composed in Elixir and filled from a weights file.

  A layer is a value. Its tensors have the names that PyTorch gives those of the same modules, so the state dict
  of `nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))` fits this one:

      iex> net = Layer.sequential([Layer.linear(4, 8), &Tensor.relu/1, Layer.linear(8, 2)])
      iex> net |> Layer.state_dict() |> Map.keys()
      ["0.bias", "0.weight", "2.bias", "2.weight"]
      iex> net |> Layer.forward(Tensor.ones({3, 4})) |> Tensor.size()
      {3, 2}

  Any function of one argument is a layer without weights, and `new/2` makes one with parts of its own.
  """

  alias Foldspar.{Call, Error, Tensor, Weights}

  @derive {Inspect, only: [:parts]}
  @enforce_keys [:parts, :function]
  defstruct @enforce_keys

  @typedoc "A layer with parts, whose fields are private, or a plain function."
  @type t :: %__MODULE__{} | (term -> term)

  @typedoc "The tensors and the layers within a layer, by name."
  @type parts :: %{(atom | non_neg_integer | String.t()) => t | Tensor.t() | nil}

  @doc """
  A layer of named `parts`, which are tensors and other layers. `function` gets the input and a map of them.

      iex> residual = Layer.new([inner: Layer.linear(2, 2)], &Tensor.add(&1, Layer.forward(&2.inner, &1)))
      iex> residual |> Layer.state_dict() |> Map.keys()
      ["inner.bias", "inner.weight"]
  """
  @spec new(Enumerable.t(), (term, parts -> term)) :: t
  def new(parts, function) when is_function(function, 2),
    do: %__MODULE__{parts: Map.new(parts), function: function}

  @doc "What `layer` makes of `input`."
  @spec forward(t, term) :: term
  def forward(layer, input)
  def forward(%__MODULE__{parts: parts, function: function}, input), do: function.(input, parts)
  def forward(function, input) when is_function(function, 1), do: function.(input)

  @doc "Layers that each feed the next. They are named by their keys in a keyword list, or else by position."
  @spec sequential([t | {atom, t}]) :: t
  def sequential(layers) do
    parts =
      Enum.with_index(layers, fn
        {name, layer}, _position -> {name, layer}
        layer, position -> {position, layer}
      end)

    names = Enum.map(parts, &elem(&1, 0))

    if names != Enum.uniq(names),
      do: raise(Error, kind: :value, message: "sequential: two layers have one name")

    new(parts, fn input, parts -> Enum.reduce(names, input, &forward(parts[&1], &2)) end)
  end

  @doc "`nn.Linear`. It takes the option `:bias`."
  @spec linear(pos_integer, pos_integer, keyword) :: t
  def linear(in_features, out_features, options \\ []) do
    parts = weight_and_bias([out_features, in_features], Keyword.validate!(options, bias: true))
    new(parts, &Tensor.linear(&1, &2.weight, &2.bias))
  end

  for rank <- 1..3, name = :"conv#{rank}d" do
    @doc "`nn.Conv#{rank}d`. It takes the options `:stride`, `:padding`, `:dilation`, `:groups` and `:bias`."
    @spec unquote(name)(pos_integer, pos_integer, pos_integer | Tensor.shape(), keyword) :: t
    def unquote(name)(in_channels, out_channels, kernel_size, options \\ []) do
      options = Keyword.validate!(options, [:stride, :padding, :dilation, groups: 1, bias: true])
      check_groups(unquote(name), options[:groups], [in_channels, out_channels])
      shape = [out_channels, div(in_channels, options[:groups]) | sizes(kernel_size, unquote(rank))]
      settings = Keyword.delete(options, :bias)
      new(weight_and_bias(shape, options), &Tensor.unquote(name)(&1, &2.weight, &2.bias, settings))
    end
  end

  @doc "`nn.Embedding`."
  @spec embedding(pos_integer, pos_integer) :: t
  def embedding(count, size), do: new([weight: Tensor.randn({count, size})], &Tensor.embedding(&2.weight, &1))

  @doc "`nn.LayerNorm`. It takes the option `:eps`."
  @spec layer_norm(pos_integer | Tensor.shape(), keyword) :: t
  def layer_norm(shape, options \\ []) do
    {shape, eps} = {sizes(shape, 1), eps(options)}
    new(scale_and_shift(shape), &Tensor.layer_norm(&1, shape, &2.weight, &2.bias, eps))
  end

  @doc "`nn.GroupNorm`. It takes the option `:eps`."
  @spec group_norm(pos_integer, pos_integer, keyword) :: t
  def group_norm(groups, channels, options \\ []) do
    check_groups(:group_norm, groups, [channels])
    eps = eps(options)
    new(scale_and_shift([channels]), &Tensor.group_norm(&1, groups, &2.weight, &2.bias, eps))
  end

  @doc "`nn.BatchNorm1d`, `2d` or `3d` in evaluation mode. It takes the option `:eps`."
  @spec batch_norm(pos_integer, keyword) :: t
  def batch_norm(channels, options \\ []) do
    eps = eps(options)
    running = [running_mean: Tensor.zeros({channels}), running_var: Tensor.ones({channels})]

    new(
      scale_and_shift([channels]) ++ running ++ [num_batches_tracked: Tensor.from_list(0)],
      &Tensor.batch_norm(&1, &2.weight, &2.bias, &2.running_mean, &2.running_var, false, 0.0, eps, false)
    )
  end

  @doc "Every tensor of `layer`, under its dotted name."
  @spec state_dict(t) :: Weights.t()
  def state_dict(layer) do
    {_layer, weights} = walk(layer, [], %{}, &{&2, Map.put(&3, &1, &2)})
    weights
  end

  @doc """
  `layer` with the tensors of a file that `Foldspar.Weights.load/1` reads, or of a map.

  Each takes the dtype and device of the one that it replaces. Shapes must match, and so must the names, unless
  `:strict` is `false`.
  """
  @spec load_state_dict(t, Path.t() | Weights.t(), keyword) :: {:ok, t} | {:error, Error.t()}
  def load_state_dict(layer, weights, options \\ []),
    do: Call.capture(fn -> load_state_dict!(layer, weights, options) end)

  @doc "`load_state_dict/3`, which raises."
  @spec load_state_dict!(t, Path.t() | Weights.t(), keyword) :: t
  def load_state_dict!(layer, weights, options \\ [])

  def load_state_dict!(layer, %{} = weights, options) do
    if Keyword.validate!(options, strict: true)[:strict], do: check_names(state_dict(layer), weights)
    map(layer, fn name, old -> fitted(name, Map.get(weights, name, old), old) end)
  end

  def load_state_dict!(layer, path, options), do: load_state_dict!(layer, Weights.load!(path), options)

  @doc "`layer` on another device, or with another floating-point type, as for `Foldspar.Tensor.to/2`."
  @spec to(t, Tensor.dtype() | Foldspar.device() | keyword) :: t
  def to(layer, target) do
    map(layer, fn _name, old ->
      new = Tensor.to(old, target)
      if Tensor.is_floating_point(old), do: new, else: Tensor.to(old, Tensor.device(new))
    end)
  end

  defp check_groups(name, groups, counts) do
    for channels <- counts, not (is_integer(groups) and groups > 0 and rem(channels, groups) == 0) do
      raise Error,
        kind: :value,
        message: "#{name}: #{channels} channels do not divide into #{inspect(groups)} groups"
    end
  end

  defp check_names(own, given) do
    faults =
      for {fault, a, b} <- [{"missing", own, given}, {"unexpected", given, own}],
          names = Enum.sort(Map.keys(a) -- Map.keys(b)),
          names != [],
          do: "#{fault}: #{inspect(names)}"

    if faults != [],
      do: raise(Error, kind: :value, message: "load_state_dict: the names differ; #{Enum.join(faults, "; ")}")
  end

  defp fitted(name, new, old) do
    if Tensor.size(new) != Tensor.size(old) do
      sizes = "#{inspect(Tensor.size(new))}; the layer's is #{inspect(Tensor.size(old))}"
      raise Error, kind: :shape, message: "load_state_dict: #{name} has shape #{sizes}"
    end

    Tensor.to(new, dtype: Tensor.dtype(old), device: Tensor.device(old))
  end

  defp map(layer, function), do: layer |> walk([], nil, &{function.(&1, &2), &3}) |> elem(0)

  # `visit` gets each tensor's name, the tensor and the accumulator, and gives a new tensor and accumulator.
  defp walk(%__MODULE__{} = layer, path, total, visit) do
    {parts, total} =
      Enum.map_reduce(layer.parts, total, fn {name, part}, total ->
        {part, total} = walk(part, path ++ [name], total, visit)
        {{name, part}, total}
      end)

    {%{layer | parts: Map.new(parts)}, total}
  end

  defp walk(%{__struct__: Tensor} = tensor, path, total, visit),
    do: visit.(Enum.join(path, "."), tensor, total)

  defp walk(other, _path, total, _visit), do: {other, total}

  # PyTorch's initialisation of linear and convolutional layers.
  defp weight_and_bias([outputs | inputs] = shape, options) do
    bound = 1 / :math.sqrt(max(Enum.product(inputs), 1))
    draw = &Tensor.uniform(Tensor.empty(&1), -bound, bound)
    [weight: draw.(shape), bias: if(options[:bias], do: draw.([outputs]))]
  end

  defp scale_and_shift(shape), do: [weight: Tensor.ones(shape), bias: Tensor.zeros(shape)]

  defp eps(options), do: Keyword.validate!(options, eps: 1.0e-5)[:eps]

  defp sizes(size, rank) when is_integer(size), do: List.duplicate(size, rank)
  defp sizes(sizes, _rank) when is_tuple(sizes), do: Tuple.to_list(sizes)
  defp sizes(sizes, _rank), do: sizes
end
