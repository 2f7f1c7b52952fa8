defmodule ModelTest do
  use ExUnit.Case
  import Support
  alias Foldspar.{Error, Layer, Model, Tensor, Weights}

  doctest Layer

  # The tensors of the first recorded call, under `prefix`.
  defp recorded(name, prefix) do
    for {key, tensor} <- Weights.load!(golden("models/#{name}.safetensors")),
        String.starts_with?(key, "0.#{prefix}."),
        into: %{},
        do: {String.replace_prefix(key, "0.#{prefix}.", ""), tensor}
  end

  test "models give PyTorch's answers on every device" do
    for name <- ~w(mlp dynamic nested branches loops sweeps values stateful), device <- devices() do
      model = Model.load!(golden("models/#{name}.pt2"), device: device)
      {outputs, wanted} = {Model.run!(model, recorded(name, "in")), recorded(name, "out")}
      assert length(outputs) == map_size(wanted) and Model.device(model) == device
      Enum.with_index(outputs, &assert_close(&1, wanted["#{&2}"], name))
    end
  end

  test "a model tells its signature, and takes its inputs in any form" do
    {:ok, model} = Model.load(served("double"))
    port = &%{name: &1, dtype: :float32, shape: {nil, 4}}
    assert Model.signature(model) == %{inputs: [port.("x")], outputs: [port.("output_0"), port.("output_1")]}
    x = Tensor.ones({1, 4})

    for inputs <- [x, [x], [x: x], %{"x" => x}] do
      assert {:ok, [y, _]} = Model.run(model, inputs)
      assert Tensor.to_list(y) == [[2.0, 2.0, 2.0, 2.0]]
    end
  end

  @tag :tmp_dir
  test "a model outlives its file", %{tmp_dir: folder} do
    path = Path.join(folder, "model.pt2")
    File.cp!(served("double"), path)
    model = Model.load!(path)
    File.write!(path, "")
    assert Tensor.item(Tensor.sum(hd(Model.run!(model, Tensor.ones({1, 4}))))) == 8.0
    assert {:error, %Error{kind: :format}} = Model.load(path)
  end

  test "an index out of range fails the call that has it, on every device" do
    for device <- devices() do
      {model, ids} = {Model.load!(served("lookup"), device: device), Tensor.from_list([[10]], device: device)}
      assert {:error, %Error{kind: :index}} = Model.run(model, ids)
      assert_refused(:index, "10", fn -> Tensor.embedding(Tensor.ones({2, 2}, device: device), ids) end)
    end
  end

  test "bad files and inputs are errors" do
    assert {:error, %Error{kind: :io}} = Model.load("absent.pt2")
    assert {:error, %Error{kind: :io}} = Weights.load("absent.safetensors")
    assert {:error, %Error{kind: :io}} = Weights.save(%{}, golden("models"))
    assert {:error, %Error{kind: :device}} = Model.load(served("double"), device: {:gpu, 63})
    model = Model.load!(served("lookup"))

    for {kind, inputs} <- [
          index: Tensor.from_list([[10]]),
          dtype: Tensor.ones({1, 1}),
          shape: Tensor.from_list([1]),
          value: [other: Tensor.from_list([[1]])],
          value: [1],
          value: :nothing
        ] do
      assert {:error, %Error{kind: ^kind}} = Model.run(model, inputs)
    end
  end

  @tag :tmp_dir
  test "layers that are filled from PyTorch's state dict give its answer", %{tmp_dir: folder} do
    residual =
      Layer.new([inner: Layer.linear(4, 4, bias: false)], &Tensor.add(&1, Layer.forward(&2.inner, &1)))

    features = [
      Layer.conv2d(2, 4, {3, 2}, padding: 1, groups: 2),
      Layer.batch_norm(4),
      Layer.group_norm(2, 4)
    ]

    net =
      Layer.sequential(
        features: Layer.sequential(features ++ [&Tensor.relu/1, &Tensor.mean(&1, {2, 3})]),
        residual: residual,
        norm: Layer.layer_norm(4, eps: 0.1),
        head: Layer.linear(4, 3)
      )

    call = Weights.load!(golden("served/layers.call.safetensors"))
    loaded = Layer.load_state_dict!(net, golden("served/layers.pt"))

    for device <- devices(),
        do: assert_close(Layer.forward(Layer.to(loaded, device), Tensor.to(call["x"], device)), call["y"])

    path = Path.join(folder, "saved.safetensors")
    assert Weights.save(Layer.state_dict(loaded), path) == :ok
    assert_close(Layer.forward(Layer.load_state_dict!(net, folder), call["x"]), call["y"])
  end

  test "channels must divide into their groups" do
    assert_refused(:value, "conv2d: 3 channels do not divide into 2", fn ->
      Layer.conv2d(3, 4, 1, groups: 2)
    end)

    assert_refused(:value, "into 0 groups", fn -> Layer.conv1d(2, 2, 1, groups: 0) end)
    assert_refused(:value, "group_norm: 4 channels", fn -> Layer.group_norm(3, 4) end)
  end

  test "weights that do not fit are named" do
    {layer, weight} = {Layer.embedding(2, 1), Tensor.from_list([[3], [4]])}

    assert_refused(:value, ~s(missing: ["weight"]; unexpected: ["w"]), fn ->
      Layer.load_state_dict!(layer, %{"w" => weight})
    end)

    assert_refused(:shape, "weight has shape {1}", fn ->
      Layer.load_state_dict!(layer, %{"weight" => weight[0]})
    end)

    {:ok, layer} = Layer.load_state_dict(layer, %{"weight" => weight, "w" => weight}, strict: false)
    assert Tensor.to_list(Layer.forward(layer, Tensor.from_list([1]))) === [[4.0]]
  end
end
