defmodule VMTest do
  use ExUnit.Case
  import Support
  alias Foldspar.{Model, Server, Tensor}

  @megabyte 1_000_000

  defp large, do: Tensor.empty({8 * @megabyte}, dtype: :uint8)

  defp peak_growth(work) do
    before = allocated()
    Foldspar.Memory.reset_peak_stats()
    work.()
    Foldspar.Memory.stats().max_allocated - before
  end

  test "dropped tensors do not pile up, in the process that makes them or in one that is sent them" do
    # A large heap is seldom collected for its own sake.
    roomy = &Process.spawn(&1, [:link, min_heap_size: 1_000_000])
    test = self()
    consumer = roomy.(fn -> for _ <- 1..200, do: receive(do: (x -> send(test, Tensor.numel(x)))) end)

    works = [
      fn ->
        roomy.(fn -> Enum.each(1..200, fn _ -> large()[0] end) && send(test, :done) end) &&
          assert_receive(:done, 60_000)
      end,
      fn -> Enum.each(1..200, fn _ -> send(consumer, large()) && assert_receive(_, 60_000) end) end
    ]

    for work <- works, do: assert(peak_growth(work) < 400 * @megabyte)
  end

  test "a caller that is killed in mid-run stops, and frees what it held" do
    {model, before, test} = {Model.load!(served("spin")), allocated(), self()}

    caller =
      spawn(fn ->
        held = large()
        send(test, :started)
        {Model.run(model, Tensor.from_list(2 ** 62)), held}
      end)

    assert_receive :started, 60_000

    eventually(fn ->
      Process.info(caller, :current_function) == {:current_function, {Foldspar.Native, :run_model, 2}}
    end)

    Process.exit(caller, :kill)
    eventually(fn -> allocated() < before + @megabyte end)
    assert {:ok, _} = Model.run(model, Tensor.from_list(1))
  end

  test "work that grows with its input runs on a dirty scheduler" do
    {x, model} = {Tensor.t(Tensor.ones({4, 10_000})), Model.load!(served("double"))}
    bytes = Tensor.to_binary(x)

    for {module, name, arguments} <- [
          {Tensor, :from_list, [[1]]},
          {Tensor, :from_binary, [bytes, {160_000}, :bool]},
          {Tensor, :to_list, [x]},
          {Tensor, :to_binary, [x]},
          {Tensor, :to, [x, :int8]},
          {Tensor, :repr, [x]},
          {Tensor, :fetch, [x, [[0]]]},
          {Tensor, :exp, [x]},
          {Model, :load, [served("double")]},
          {Model, :run, [model, x]},
          {Server, :reload, [start_supervised!({Server, path: served("double")})]}
        ] do
      task = Task.async(fn -> receive(do: (:go -> apply(module, name, arguments))) end)
      :erlang.trace(task.pid, true, [:running, :scheduler_id])
      send(task.pid, :go)
      Task.await(task, :infinity)
      # A trace gives every dirty scheduler the number 0.
      pid = task.pid

      assert_receive {:trace, ^pid, :in, {Foldspar.Native, _, _}, 0},
                     10_000,
                     "#{name} stayed on a normal scheduler"
    end
  end

  test "no operator can be made to crash the VM" do
    :rand.seed(:exsss, 1)
    Foldspar.Memory.set_limit(Foldspar.Memory.stats().reserved + 64 * @megabyte)
    on_exit(fn -> Foldspar.Memory.set_limit(nil) end)
    rounds = if System.get_env("FOLDSPAR_TEST_FULL"), do: 200, else: 10
    schemas = Regex.scan(~r/^\S+ (\S+)\((.*)\)/m, File.read!(golden("../../src/aten/schemas.txt")))
    choices = choices()

    outcomes =
      for [_, name, parameters] <- schemas, _ <- 1..rounds do
        keywords =
          for [_, type, key, default] <- Regex.scan(~r/(?:^|, )([A-Za-z]\S*) (\w+)(=?)/, parameters),
              default == "" or :rand.uniform(2) == 1,
              do: {String.to_atom(key), random(type, choices)}

        case Foldspar.Call.capture(fn -> Tensor.op(name, [keywords]) end) do
          {:error, %{kind: :internal, message: message}} -> message
          {outcome, _} -> outcome
        end
      end

    assert outcomes |> Enum.uniq() |> Enum.sort() == [:error, :ok]
  end

  defp choices do
    shapes = [{}, {0}, {3}, {3, 3}, {2, 0}, {2, 3, 4}, {1, 3, 4, 4}]

    tensors =
      for shape <- shapes, dtype <- [:float32, :float32, :int64, :bool], do: Tensor.ones(shape, dtype: dtype)

    integers = [0, 0, 1, 1, 1, 2, 3, -1, -7, 2 ** 31, 2 ** 63 - 1, -(2 ** 63)]

    %{
      "Tensor" => [Tensor.from_list([-9, 2 ** 62, 0]) | tensors],
      "int" => integers,
      "float" => [0, 0.5, -1, 1.0e300, :nan, :infinity],
      "Scalar" => [0.5, :nan, true | integers],
      "bool" => [true, false],
      "str" => ["", "mean", "same", "ij,jk", <<255>>],
      "ScalarType" => [:bool, :int8, :float16, :complex64]
    }
  end

  defp random(type, choices) do
    item = fn -> Enum.random(Map.get(choices, hd(String.split(type, ["[", "?"])), [nil, self()])) end
    if type =~ "[", do: for(_ <- 1..Enum.random(0..3)//1, do: item.()), else: item.()
  end
end
