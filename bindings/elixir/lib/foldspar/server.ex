defmodule Foldspar.Server do
  @moduledoc """
  Serves a `.pt2` file from a supervision tree, on the engine of `foldspar serve`.

      children = [{Foldspar.Server, name: MyApp.Classifier, path: "classifier.pt2"}]
      Supervisor.start_link(children, strategy: :one_for_one)

      {:ok, [scores]} = Foldspar.Server.run(MyApp.Classifier, image)

  Workers outside the VM's schedulers share the weights and batch the requests that wait. The server's process
  only owns them: a caller asks it for the engine and then talks to the workers itself, so a slow call or a
  reload holds up nobody else. Callers must be on the server's node.

  ## Telemetry

  If `:telemetry` can be loaded when the server starts, `run/3` and `reload/2` emit these events from the
  caller, with `:server` in their metadata. Times are in `:native` units.

  | event | measurements | metadata |
  | --- | --- | --- |
  | `[:foldspar, :server, :run, :start]` | `:system_time` | |
  | `[:foldspar, :server, :run, :stop]` | `:duration`, `:queue_time`, `:compute_time`, `:batch_size` | `:version` |
  | `[:foldspar, :server, :reload, :start]` | `:system_time` | |
  | `[:foldspar, :server, :reload, :stop]` | `:duration` | `:version` |

  After a failure, a `:stop` event has only `:duration`, and `:error` in place of `:version`.
  """

  use GenServer

  alias Foldspar.{Call, Error, Model, Native, Tensor}

  @compile {:no_warn_undefined, :telemetry}

  # How long a call with no timeout of its own waits for a server that is loading.
  @patience 60_000
  # The longest that `receive` can wait.
  @max_timeout 0xFFFF_FFFF

  @doc "The name is also the child's id, so that one supervisor can have several servers."
  @spec child_spec(keyword) :: Supervisor.child_spec()
  def child_spec(options) do
    %{id: Keyword.get(options, :name, __MODULE__), start: {__MODULE__, :start_link, [options]}}
  end

  @doc """
  Loads the model, warms it up, and starts the server.

    * `:path` - the file. It is required.
    * `:name` - the name of the process.
    * `:device` - where the model runs, `:cpu` by default. Outputs come back on the CPU.
    * `:workers` - how many batches may run at once. By default `Foldspar.num_threads/0`, or 2 on a GPU.
    * `:max_batch` - the most rows in a batch, 32 by default.
    * `:latency_budget` - the most milliseconds that batching should add to a request, 100 by default.
    * `:max_queue` - how many requests may wait, 128 by default.
    * `:timeout` - the default of `run/3`, 60,000 ms.
  """
  @spec start_link(keyword) :: GenServer.on_start()
  def start_link(options) do
    {naming, options} = Keyword.split(options, [:name])
    {path, options} = Keyword.pop!(options, :path)
    GenServer.start_link(__MODULE__, {Path.expand(path), options}, naming)
  end

  @doc """
  The outputs for `inputs`. The option `:timeout` is in milliseconds, or `:infinity`.

  The error's kind is `:overloaded` at once if the queue is full, and `:timeout` if the time passes. A request
  whose caller is killed leaves the queue. One that was accepted is answered even if the server stops.

  The time includes the wait for a server that is loading after a restart, which without the option lasts a
  minute at most. If there is no server, the kind is `:io`.
  """
  @spec run(GenServer.server(), Model.inputs(), keyword) :: {:ok, [Tensor.t()]} | {:error, Error.t()}
  def run(server, inputs, options \\ []) do
    timeout = Keyword.validate!(options, [:timeout])[:timeout]

    span(server, :run, fn ->
      {%{engine: engine}, timeout} = state_within(server, :run, timeout)

      with {:ok, outputs, {version, batch_size, queue_us, compute_us}} <- ask(engine, inputs, timeout) do
        times = %{batch_size: batch_size, queue_time: native(queue_us), compute_time: native(compute_us)}
        {:ok, outputs, version, times}
      end
    end)
  end

  @doc "`run/3`, which raises."
  @spec run!(GenServer.server(), Model.inputs(), keyword) :: [Tensor.t()]
  def run!(server, inputs, options \\ []) do
    case run(server, inputs, options) do
      {:ok, outputs} -> outputs
      {:error, error} -> raise error
    end
  end

  @doc """
  Loads `path`, or else the last file that loaded, and returns the new version's number.

  The old version answers until the new one is warm, and stays if the file is bad. A server that is restarted
  loads the path that it was started with.
  """
  @spec reload(GenServer.server(), Path.t() | nil) :: {:ok, pos_integer} | {:error, Error.t()}
  def reload(server, path \\ nil) do
    span(server, :reload, fn ->
      state = state(server, :reload)
      path = Path.expand(path || state.path)
      version = Native.reload(state.engine, path)
      GenServer.cast(server, {:loaded, version, path})
      {:ok, version, version, %{}}
    end)
  end

  @doc "What the present version takes and gives."
  @spec signature(GenServer.server()) :: Model.signature()
  def signature(server), do: Native.engine_signature(state(server, :signature).engine)

  @doc """
  The figures since the start.

    * `:answered`, `:invalid`, `:overloaded`, `:timed_out`, `:internal`, `:withdrawn` - how requests have ended.
    * `:queued`, `:running` - the requests that wait now, and the batches that run now.
    * `:batches`, `:queue_us`, `:compute_us` - the batches so far, and the total times of waiting and running.
    * `:latency_p50_us`, `:latency_p99_us` - over the last 256 answers.
    * `:version`, `:failed_reloads` - how reloads have gone.
    * `:max_batch` - the most rows in a batch, which is 1 if this model cannot be batched.
  """
  @spec stats(GenServer.server()) :: %{atom => non_neg_integer}
  def stats(server), do: Native.stats(state(server, :stats).engine)

  @impl true
  def init({path, options}) do
    case Call.capture(fn -> Native.start_engine(path, options) end) do
      {:ok, engine} ->
        Code.ensure_loaded(:telemetry)
        {:ok, %{engine: engine, path: path, version: 1}}

      {:error, error} ->
        {:stop, error}
    end
  end

  @impl true
  def handle_call(:state, _from, state), do: {:reply, state, state}

  @impl true
  def handle_cast({:loaded, version, path}, state) do
    {:noreply, if(version > state.version, do: %{state | version: version, path: path}, else: state)}
  end

  # The process answers at once, unless it is still loading after a restart.
  defp state(server, name, timeout \\ @patience) do
    GenServer.call(server, :state, timeout)
  catch
    :exit, {:timeout, _} ->
      raise Error, kind: :timeout, message: "#{name}: #{inspect(server)} was not ready within #{timeout} ms"

    :exit, _ ->
      raise Error, kind: :io, message: "#{name}: the server #{inspect(server)} has stopped, or never started"
  end

  # The state, and what is left of `timeout`.
  defp state_within(server, name, timeout) when timeout in 0..@max_timeout do
    start = System.monotonic_time()
    state = state(server, name, timeout)

    {state,
     max(timeout - System.convert_time_unit(System.monotonic_time() - start, :native, :millisecond), 0)}
  end

  defp state_within(server, name, :infinity), do: {state(server, name, :infinity), :infinity}
  defp state_within(server, name, other), do: {state(server, name), other}

  defp ask(engine, inputs, timeout) do
    tag = make_ref()

    with {:pending, request, timeout} <- Native.submit(engine, Call.inputs(inputs), timeout, tag) do
      receive do
        {^tag, outcome} -> outcome
      after
        timeout ->
          error = Native.withdraw(request)

          receive do
            {^tag, outcome} -> outcome
          after
            0 -> {:error, error}
          end
      end
    end
  end

  # `work` gives `{:ok, result, version, measurements}` or an error, which it may also raise.
  defp span(server, name, work) do
    {emits, start} = {function_exported?(:telemetry, :execute, 3), System.monotonic_time()}

    emit = &(emits and :telemetry.execute([:foldspar, :server, name, &1], &2, Map.put(&3, :server, server)))

    emit.(:start, %{system_time: System.system_time()}, %{})
    outcome = with {:ok, outcome} <- Call.capture(work), do: outcome
    duration = %{duration: System.monotonic_time() - start}

    case outcome do
      {:ok, result, version, measurements} ->
        emit.(:stop, Map.merge(duration, measurements), %{version: version})
        {:ok, result}

      {:error, error} ->
        emit.(:stop, duration, %{error: error})
        outcome
    end
  end

  defp native(microseconds), do: System.convert_time_unit(microseconds, :microsecond, :native)
end
