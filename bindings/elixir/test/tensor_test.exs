defmodule TensorTest do
  use ExUnit.Case
  import Support
  alias Foldspar.{Complex, Tensor}

  doctest Tensor

  defp grid, do: Tensor.reshape(Tensor.arange(12), {3, 4})

  test "lists come back as they went in" do
    for {data, options, dtype, size} <- [
          {[[1, 2, 3], [4, 5, -0x8000000000000000]], [], :int64, {2, 3}},
          {[0.5, :nan, :infinity, :neg_infinity], [], :float32, {4}},
          {[0.1], [dtype: :float64], :float64, {1}},
          {[1.5], [dtype: :bfloat16], :bfloat16, {1}},
          {[true, false], [], :bool, {2}},
          {[%Complex{re: 1.0, im: :nan}], [], :complex64, {1}},
          {255, [dtype: :uint8], :uint8, {}},
          {[[], []], [], :float32, {2, 0}}
        ],
        device <- devices() do
      tensor = Tensor.from_list(data, [device: device] ++ options)
      assert {Tensor.to_list(tensor), Tensor.dtype(tensor), Tensor.size(tensor)} === {data, dtype, size}
      assert Tensor.device(tensor) == device
      assert tensor |> Tensor.to_binary() |> Tensor.from_binary(size, dtype) |> Tensor.to_list() === data
    end
  end

  test "a tensor tells its properties" do
    image = Tensor.to(Tensor.zeros({2, 3, 4, 5}), memory_format: :channels_last, dtype: :float64)

    for {name, value} <- [
          size: {2, 3, 4, 5},
          strides: {60, 1, 15, 3},
          dim: 4,
          numel: 120,
          element_size: 8,
          dtype: :float64,
          device: :cpu,
          layout: :strided,
          memory_format: :channels_last,
          is_contiguous: false,
          is_complex: false,
          is_floating_point: true,
          is_conj: false,
          requires_grad: false
        ] do
      assert {name, apply(Tensor, name, [image])} == {name, value}
    end

    assert Tensor.size(image, -1) == 5 and Tensor.is_contiguous(image, :channels_last)
    assert Tensor.data_ptr(image[1]) - Tensor.data_ptr(image) == 480
    assert Tensor.requires_grad(Tensor.mul(Tensor.requires_grad_(image), 2))
    conjugate = Tensor.conj(Tensor.from_list(%Complex{re: 1, im: 2}))
    assert Tensor.is_conj(conjugate) and Tensor.is_nonzero(conjugate)
    assert Tensor.item(conjugate) == %Complex{re: 1.0, im: -2.0}
    assert Tensor.to_binary(conjugate) == <<1::float-32-little, -2::float-32-little>>
  end

  test "a binary is shared both ways, outlives its maker, and is never written to" do
    floats = :binary.copy(<<2::float-32-little>>, 100_000)
    [a, b] = for _ <- 1..2, do: Tensor.from_binary(floats, [100_000], :float32)
    back = a |> Tensor.to_binary() |> Tensor.from_binary({100_000}, :float32)
    assert Tensor.data_ptr(a) == Tensor.data_ptr(b) and Tensor.data_ptr(back) == Tensor.data_ptr(a)
    assert Tensor.item(Tensor.add_(a, 1)[0]) == 3.0 and binary_part(floats, 0, 4) == <<2::float-32-little>>

    for count <- [1, 1000] do
      orphan =
        Task.await(Task.async(fn -> Tensor.from_binary(:binary.copy(<<7>>, count), {count}, :uint8) end))

      allocated()
      assert Tensor.item(Tensor.sum(orphan)) == 7 * count
    end
  end

  test "a binary of a sliver does not keep the whole tensor alive" do
    before = allocated()

    [sliver, half] =
      for last <- [99, 499_999] do
        Task.await(Task.async(fn -> Tensor.to_binary(Tensor.arange(1_000_000)[0..last]) end), :infinity)
      end

    # Only the half shares its tensor's 8 MB.
    eventually(fn -> allocated() - before < 9_000_000 end)
    assert allocated() > 8_000_000 and sliver == binary_part(half, 0, 800)
  end

  test "binaries that cannot be shared are copied" do
    <<_, shifted::binary>> = <<0>> <> :binary.copy(<<5::little-32>>, 100)
    <<_::1, bits::binary-400, _::7>> = <<0::1, shifted::binary, 0::7>>

    for binary <- [shifted, bits],
        do: assert(Tensor.item(Tensor.sum(Tensor.from_binary(binary, {100}, :int32))) == 500)

    assert Tensor.item(Tensor.sum(Tensor.from_binary(<<0, 2, 255>>, {3}, :bool))) == 2
  end

  test "from_blob follows strides, and keeps its owner for as long as a view lives" do
    before = allocated()

    borrow = fn ->
      owner = Tensor.arange(1_000_000)

      Tensor.from_blob(Tensor.data_ptr(owner) + 16, {2, 3}, :int64,
        strides: {-1, 10},
        device: :cpu,
        owner: owner
      )[1]
    end

    holder =
      Task.async(fn -> borrow |> Task.async() |> Task.await() |> then(&{allocated(), Tensor.to_list(&1)}) end)

    {during, values} = Task.await(holder)
    assert values == [1, 11, 21] and during >= 8_000_000
    eventually(fn -> allocated() <= before end)
  end

  test "borrowed memory shows its owner's writes, but a binary of it never changes" do
    owner = Tensor.zeros({100}, dtype: :uint8)
    [a, b] = for _ <- 1..2, do: Tensor.from_blob(Tensor.data_ptr(owner), {100}, :uint8, owner: owner)
    binary = Tensor.to_binary(b)
    Tensor.fill_(a, 1)
    assert Tensor.item(Tensor.sum(b)) == 100 and binary == <<0::800>>
  end

  test "operators take PyTorch's arguments" do
    x = Tensor.from_list([[1.0, -2.0], [3.0, 4.0]])

    for {name, arguments, want} <- [
          {:add, [x, x, [alpha: 2]], [[3.0, -6.0], [9.0, 12.0]]},
          {:sub, [10, x], [[9.0, 12.0], [7.0, 6.0]]},
          {:div, [x, 2, [rounding_mode: :floor]], [[0.0, -1.0], [1.0, 2.0]]},
          {:sum, [x, []], 6.0},
          {:sum, [x, 0, true], [[4.0, 2.0]]},
          {:mean, [x, [dim: {0, 1}, dtype: :float64]], 1.5},
          {:clamp, [x, nil, 1], [[1.0, -2.0], [1.0, 1.0]]},
          {:relu, [x, []], [[1.0, 0.0], [3.0, 4.0]]},
          {:cat, [[x[0], x[1]]], [1.0, -2.0, 3.0, 4.0]},
          {:where, [Tensor.gt(x, 0), x, :neg_infinity], [[1.0, :neg_infinity], [3.0, 4.0]]},
          {:index, [x, [nil, Tensor.from_list([1])]], [[-2.0], [4.0]]},
          {:max_pool2d, [x[nil], 2], [[[4.0]]]},
          {:einsum, ["ii", [x]], 5.0},
          {:full, [{2}, 7, [dtype: :int8, device: "cpu"]], [7, 7]},
          {:zeros, [[]], 0.0},
          {:to, [x, Tensor.from_list(0)], [[1, -2], [3, 4]]},
          {:mul_, [x, 2], [[2.0, -4.0], [6.0, 8.0]]},
          {:op, ["aten.neg.out", [x, [out: x]]], [[-1.0, 2.0], [-3.0, -4.0]]}
        ] do
      assert {name, Tensor.to_list(apply(Tensor, name, arguments))} === {name, want}
    end

    assert Tensor.to_list(x) == [[1.0, -2.0], [3.0, 4.0]]
    assert {%Tensor{}, %Tensor{}} = Tensor.max(x, 0)
    assert [%Tensor{}, %Tensor{}] = Tensor.unbind(x)
    assert Tensor.equal(x, x) === true
    boxes = [dets: Tensor.from_list([[0.0, 0, 2, 2], [0, 0, 2, 2]]), scores: x[1], iou_threshold: 0.5]
    assert Tensor.to_list(Tensor.op("torchvision.nms.default", [boxes])) == [1]
  end

  test "asking for gradients again keeps a tensor's history, and turning them off drops it" do
    x = Tensor.requires_grad_(Tensor.from_list([2.0]))
    y = Tensor.requires_grad_(Tensor.mul(x, 3))
    assert Enum.map(Tensor.grad(y, [x]), &Tensor.to_list/1) == [[3.0]]
    refute Tensor.requires_grad(Tensor.requires_grad_(y, false))
  end

  test "every operator of the table has a function" do
    names = for {name, _} <- Tensor.__info__(:functions), into: MapSet.new(), do: Atom.to_string(name)
    schemas = File.read!(golden("../../src/aten/schemas.txt"))

    wanted =
      for line <- String.split(schemas, "\n", trim: true), do: line |> String.split([" ", "."]) |> Enum.at(1)

    assert length(wanted) > 1000 and Enum.reject(wanted, &(&1 in names)) == []
  end

  test "Access slices and replaces" do
    for {index, want} <- [
          {-1, [8, 9, 10, 11]},
          {[1, 2], 6},
          {[0..1, -2..-1], [[2, 3], [6, 7]]},
          {[1..-1//-1, 0], [4, 8]},
          {[0, 0..-1//2], [0, 2]},
          {[0, 3..0//-1], [3, 2, 1, 0]},
          {[0, 2..1//1], []},
          {[:ellipsis, 1], [1, 5, 9]},
          {[nil, 0, 0], [0]},
          {[[2, 0], 1], [9, 1]},
          {Tensor.gt(grid(), 9), [10, 11]}
        ] do
      assert {index, Tensor.to_list(grid()[index])} == {index, want}
    end

    assert Tensor.to_list(update_in(grid()[[0, 1..2]], &Tensor.neg/1)[0]) == [0, -1, -2, 3]
  end

  test "printing is PyTorch's, and takes options" do
    x = Tensor.from_list([[0.5, 1.25], [3, 4]])
    assert inspect(x[0]) == "#Foldspar.Tensor<tensor([0.5000, 1.2500])>"

    assert inspect(x, custom_options: [precision: 1]) ==
             "#Foldspar.Tensor<\n  tensor([[0.5, 1.2],\n          [3.0, 4.0]])\n>"

    assert Tensor.repr(Tensor.arange(9), threshold: 4, edge_items: 1) == "tensor([0,  ..., 8])"
    assert Tensor.repr(x[0], sci_mode: true, precision: 1) == "tensor([5.0e-01, 1.2e+00])"
    on_exit(fn -> Foldspar.set_print_options(profile: :default) end)
    Foldspar.set_print_options(profile: :short)
    assert Tensor.repr(x[0]) == "tensor([0.50, 1.25])"
  end

  test "CUDA's figures agree with the devices" do
    assert Foldspar.CUDA.is_available() == {:cuda, 0} in Foldspar.devices()
    assert Foldspar.CUDA.memory_allocated() == 0 and Foldspar.CUDA.max_memory_reserved(63) == 0
  end

  test "bad arguments raise, with the cause" do
    vast = Tensor.expand(Tensor.ones({1}), {1_000_000_000})
    million = List.duplicate(0, 1_000_000)
    shared_rows = List.duplicate(List.duplicate(0, 100_000), 100_000)

    for {kind, cause, name, arguments} <- [
          {:shape, "ragged", :from_list, [[[1], [2, 3]]]},
          {:value, "a number", :from_list, [[1, [2]]]},
          {:value, "proper list", :from_list, [[1 | 2]]},
          {:value, "past 64 bits", :from_list, [[10 ** 30]]},
          {:value, "300", :from_list, [[300], [dtype: :uint8]]},
          {:value, ":float32", :from_list, [[1], [dtype: :float]]},
          {:shape, "64 deep", :from_list, [Enum.reduce(1..100_000, 1, fn _, inner -> [inner] end)]},
          {:value, "use a binary", :from_list, [shared_rows]},
          {:value, "use a binary", :to_list, [vast]},
          {:value, "use a binary", :to_list, [Tensor.zeros({10 ** 12, 0})]},
          {:value, "too large to print", :repr, [vast, [profile: :full]]},
          {:value, "option :digits", :repr, [vast, [digits: 1]]},
          {:shape, "takes 8", :from_binary, [<<0>>, {2}, :float32]},
          {:shape, "overflows", :from_binary, [<<>>, {2 ** 62, 4}, :float32]},
          {:value, "0 or more", :from_binary, [<<>>, {-1}, :uint8]},
          {:value, "a binary", :from_binary, [<<1::1>>, {1}, :uint8]},
          {:value, "no memory", :from_blob, [0, {1}, :uint8]},
          {:value, "not aligned", :from_blob, [1, {1}, :int32]},
          {:shape, "each dimension", :from_blob, [64, {1, 1}, :uint8, [strides: {1}]]},
          {:device, "cuda:63", :from_blob, [64, {1}, :uint8, [device: {:cuda, 63}]]},
          {:device, "gpu:63", :to, [grid(), {:gpu, 63}]},
          {:memory, "zeros", :zeros, [{10 ** 15}]},
          {:memory, "too many", :unbind, [vast]},
          {:shape, "matmul", :matmul, [grid(), grid()]},
          {:value, "must have one", :item, [grid()]},
          {:value, "got (Tensor, inplace: true); it takes\n * relu(Tensor self)", :relu,
           [grid(), [inplace: true]]},
          {:value, "no such operator", :op, ["absent", []]},
          {:value, "a Foldspar.Tensor", :dim, [%{grid() | ref: make_ref()}]},
          {:value, "67108864 items in all", :fetch, [grid(), List.duplicate(million, 100)]},
          {:value, "67108864 items in all", :get_and_update,
           [grid(), List.duplicate(million, 100), &{&1, &1}]},
          {:value, "1048576 items in all", :op, ["cat", [million, [dim: million]]]},
          {:value, "1048576 items", :grad, [grid(), million ++ million]},
          {:value, "64 strings", :cat, [List.duplicate("text", 65)]},
          {:value, "over 64 items", :op, ["cat", List.duplicate(1, 65)]},
          {:index, "3", :fetch, [grid(), 3]},
          {:value, "a range", :fetch, [grid(), 1.5]}
        ] do
      assert_refused(kind, cause, fn -> apply(Tensor, name, arguments) end)
    end
  end
end
