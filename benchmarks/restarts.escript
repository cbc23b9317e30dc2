#!/usr/bin/env escript
%% Prints the microseconds per restart of a child that keeps crashing under OTP's supervisor, logging off.
-module(restarts).
-mode(compile).
-export([main/1, init/1, start_child/2]).

-define(RUNS, 5000).

main(_) ->
    logger:set_primary_config(level, none),
    {ok, _} = supervisor:start_link(?MODULE, {counters:new(1, []), self()}),
    Began = receive {first, First} -> First end,
    Ended = receive {last, Last} -> Last end,
    io:format("~f~n", [(Ended - Began) / ?RUNS]).

init({Count, Main}) ->
    Flags = #{strategy => one_for_one, intensity => 10 * ?RUNS, period => 1},
    {ok, {Flags, [#{id => crasher, start => {?MODULE, start_child, [Count, Main]}}]}}.

start_child(Count, Main) ->
    {ok, spawn_link(fun() -> run(Count, Main) end)}.

run(Count, Main) ->
    counters:add(Count, 1, 1),
    Now = erlang:monotonic_time(microsecond),
    case counters:get(Count, 1) of
        1 -> Main ! {first, Now}, exit(planned);
        Runs when Runs =< ?RUNS -> exit(planned);
        _ -> Main ! {last, Now}, receive stop -> ok end
    end.
