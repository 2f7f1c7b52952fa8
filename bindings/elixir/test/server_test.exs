defmodule ServerTest do
  use ExUnit.Case
  import Support
  alias Foldspar.{Error, Server, Tensor}

  defp start(name, options \\ []), do: start_supervised!({Server, [path: served(name)] ++ options})

  # What the model multiplies by. All of one answer must agree on it.
  defp factor(server) do
    [only] =
      server
      |> Server.run!(Tensor.ones({1, 4}))
      |> Tensor.cat()
      |> Tensor.to_list()
      |> List.flatten()
      |> Enum.uniq()

    only
  end

  # A caller of `spin` that is never answered.
  defp stuck_caller(server),
    do: spawn(fn -> Server.run(server, Tensor.from_list(2 ** 62), timeout: :infinity) end)

  test "it serves on every device" do
    for device <- devices() do
      server = start("lookup", name: :"on #{inspect(device)}", device: device)
      assert [%{name: "ids", dtype: :int64, shape: {nil, nil}}] = Server.signature(server).inputs
      assert {:error, %Error{kind: :index}} = Server.run(server, ids: Tensor.from_list([[10]]))
      assert {:error, %Error{kind: :value}} = Server.run(server, [:junk])
      assert Tensor.to_list(hd(Server.run!(server, ids: Tensor.from_list([[3]])))) == [[[3.0, -3.0]]]
    end
  end

  test "concurrent requests are batched, and a bad one fails alone" do
    server = start("slow", workers: 1, latency_budget: 10_000)
    ask = fn id -> Task.async(fn -> {id, Server.run(server, Tensor.from_list([[id]]))} end) end
    first = Task.async(fn -> Server.run!(server, Tensor.ones({4, 16}, dtype: :int64)) end)

    for {id, outcome} <- 0..32 |> Enum.map(&ask.(rem(&1, 11))) |> Task.await_many(:infinity) do
      case outcome do
        {:ok, [rows, _]} -> assert Tensor.to_list(rows) == [[[id, -id]]]
        {:error, error} -> assert {id, error.kind} == {10, :index}
      end
    end

    Task.await(first, :infinity)
    assert %{answered: 31, invalid: 3, batches: batches} = Server.stats(server)
    assert batches < 31
  end

  @tag :tmp_dir
  test "reloads under load fail no request, and a bad file leaves the old version", %{tmp_dir: folder} do
    {server, path} = {start("double"), Path.join(folder, "next.pt2")}
    callers = for _ <- 1..3, do: Task.async(fn -> for _ <- 1..500, uniq: true, do: factor(server) end)

    for {{name, factor}, version} <- Enum.zip(Stream.cycle(triple: 3.0, double: 2.0), 2..21) do
      content = File.read!(served(name))
      File.write!(path, binary_part(content, 0, 4000))
      assert {:error, %Error{kind: :format}} = Server.reload(server, path)
      assert factor(server) == 5.0 - factor
      File.write!(path, content)
      assert Server.reload(server, if(version == 2, do: path)) == {:ok, version}
      assert factor(server) == factor
    end

    assert callers |> Task.await_many(:infinity) |> List.flatten() |> Enum.all?(&(&1 in [2.0, 3.0]))
    assert %{version: 21, failed_reloads: 20} = Server.stats(server)
  end

  test "a timeout leaves no message behind" do
    server = start("spin", workers: 1)
    assert {:error, %Error{kind: :timeout}} = Server.run(server, Tensor.from_list(2 ** 62), timeout: 20)
    for steps <- 1..200, do: Server.run(server, Tensor.from_list(steps), timeout: 1)
    assert Tensor.item(hd(Server.run!(server, Tensor.from_list(5)))) == 5
    refute_received _
  end

  test "a deadline does not wait for a dirty scheduler" do
    server = start("spin", workers: 1)
    task = Task.async(fn -> receive(do: (steps -> Server.run(server, steps, timeout: 1000))) end)
    :erlang.trace(task.pid, true, [:running, :scheduler_id])
    send(task.pid, Tensor.from_list(2 ** 62))
    assert {:error, %Error{message: "the request's timeout" <> _}} = Task.await(task, :infinity)
    delivery = :erlang.trace_delivered(:all)
    assert_receive {:trace_delivered, _, ^delivery}, 10_000
    assert_received {:trace, _, :in, _, _}
    refute_received {:trace, _, :in, {Foldspar.Native, _, _}, 0}
  end

  test "a server that is not ready or not there is an error within the timeout" do
    {server, x} = {start("double"), Tensor.ones({1, 4})}
    :sys.suspend(server)
    assert {:error, %Error{kind: :timeout}} = Server.run(server, x, timeout: 20)
    :sys.resume(server)
    assert {:ok, _} = Server.run(server, x, timeout: 2 ** 40)
    assert {:error, %Error{kind: :value}} = Server.run(server, x, timeout: -1)
    assert {:error, %Error{kind: :io}} = Server.run(:nobody, x)
    assert_refused(:io, "stats: the server :nobody", fn -> Server.stats(:nobody) end)
    refute_received _
  end

  test "the excess is refused, and killed callers give up their places" do
    server = start("spin", workers: 1, max_queue: 1)
    running = stuck_caller(server)
    eventually(fn -> Server.stats(server).running == 1 end)
    waiting = stuck_caller(server)
    eventually(fn -> Server.stats(server).queued == 1 end)
    assert {:error, %Error{kind: :overloaded}} = Server.run(server, Tensor.from_list(1))
    Enum.each([waiting, running], &Process.exit(&1, :kill))
    eventually(fn -> match?(%{withdrawn: 2, queued: 0, running: 0}, Server.stats(server)) end)
    assert {:ok, _} = Server.run(server, Tensor.from_list(1))
  end

  test "a killed server is restarted, and its model is freed though callers remember it" do
    {before, killed} = {allocated(), start("double", name: :phoenix)}
    %{engine: remembered} = :sys.get_state(killed)
    Process.exit(killed, :kill)
    eventually(fn -> Process.whereis(:phoenix) not in [nil, killed] end)
    assert factor(:phoenix) == 2.0
    stop_supervised!(:phoenix)
    eventually(fn -> allocated() <= before end)
    assert_refused(:io, "stopped", fn -> Foldspar.Native.stats(remembered) end)
  end

  test "a start that cannot work says why" do
    Process.flag(:trap_exit, true)
    assert {:error, %Error{kind: :io}} = Server.start_link(path: "absent.pt2")

    assert {:error, %Error{message: "load: option :wokers" <> _}} =
             Server.start_link(path: served("double"), wokers: 1)
  end

  test "events go to :telemetry if it is there" do
    defmodule :telemetry do
      def execute(event, measurements, metadata), do: send(self(), {event, measurements, metadata})
    end

    on_exit(fn -> :code.delete(:telemetry) end)
    server = start("double")
    factor(server)
    assert_received {[:foldspar, :server, :run, :start], %{system_time: _}, %{server: ^server}}
    assert_received {[:foldspar, :server, :run, :stop], %{duration: _, batch_size: 1}, %{version: 1}}
    Server.reload(server, "absent.pt2")
    assert_received {[:foldspar, :server, :reload, :stop], %{duration: _}, %{error: %Error{kind: :io}}}
  end
end
