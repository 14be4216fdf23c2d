"""Promises 1 to 9 of a host left alone. Each raises `Broken` if it has not been kept."""

from tests.year.clock import DAY, HOUR, MINUTE
from tests.year.disk import is_whole
from tests.year.host_file import ALIAS, THEIR_PORT
from tests.year.inbox import trouble_in
from tests.year.records import UNDECIDED, Amnesia, Bug, Doubt, Kill, Message, Start, Stop, TheirStart, TheirStop
from tests.year.system import PRIVATE_WORDS
from tests.year.wishes import APPLY_THE_FILE, settings_of

TIME_TO_MEND = 12 * MINUTE  # of which cron may take five to bring back the watch
TIME_TO_MEND_AGAIN = 75 * MINUTE  # restarts that do not help come ever more rarely
MANY_STARTS = 4
TIME_TO_TELL = 15 * MINUTE
TIME_TO_TELL_AGAIN = 75 * MINUTE  # a notifier that fails is tried ever more rarely
TIME_TO_TELL_OF_THE_END = DAY + 6 * HOUR  # a trouble that keeps coming back must stay away for a day
LONGEST_SILENT_SCHEDULE = 15 * DAY  # a week, and the longest rest after runs with no verdict
LONGEST_PUTTING_OFF = 17 * DAY  # a week, and the ten days that may pass between two checks here
MAY_CUT_REQUESTS = ("stop", "restart", "rollback", "destroy")
REBUILDING_MENDS = {"binary", "cpu"}


class Broken(AssertionError):
    """`gist` is the same whenever a promise is broken in the same way."""

    def __init__(self, gist, detail=""):
        super().__init__(f"{gist}. {detail}")
        self.gist = gist


def require(condition, gist, detail=""):
    if not condition:
        raise Broken(gist, detail)


def nothing_is_unexpected(witness):
    for bug in witness.news.of_kind(Bug):
        raise Broken(f"A bug: {bug.trace.splitlines()[-1][:40]}", f"\n{bug.trace}")


def never_stop_what_you_cannot_restart(witness):
    command = witness.news.command
    if command and (command.name == "destroy" or "no_way_back" in command.flags):
        return
    change = witness.news.change
    way_back = change.old if change else witness.program  # after `recover`, it may not be the one that runs
    moves = witness.news.of_kind(Stop | Start | TheirStart | Kill)
    for stop, after in zip(moves, [*moves[1:], None], strict=False):
        if isinstance(stop, Stop) and stop.lacks and not isinstance(after, Kill):
            has_a_stand_in = way_back.argv != stop.program.argv and not way_back.lacks(witness.machine.cpu_flags)
            gist = "1: a working server was stopped, and could not start again"
            require(_is_a_successor(after) or has_a_stand_in, gist, f"Lacking {stop.lacks}")


def their_server_is_not_lost(witness):
    command = witness.news.command
    if command and "no_way_back" in command.flags:
        return
    moves = witness.news.of_kind(TheirStop | Start | Kill)
    for stop, after in zip(moves, [*moves[1:], None], strict=False):
        if isinstance(stop, TheirStop) and stop.lacks and not isinstance(after, Kill):
            require(_is_a_successor(after), "1: the owner's own server was stopped, and could not start again")
    if command and command.name == "rollback" and witness.news.of_kind(Stop) and witness.has_no_main_server:
        require(not witness.machine.theirs.lacks, "1: the port was handed back to a server that cannot start")
    if command and not command.is_killed and witness.machine.disk.is_sound and witness.news.of_kind(TheirStop):
        their_server_comes_back(witness, waited=TIME_TO_MEND)


def their_server_comes_back(witness, waited):
    """Return whether it runs, unless ours has its port."""
    machine = witness.machine
    if not machine.theirs.is_taken_over or witness.state_is_lost or not machine.disk.is_sound:
        return True
    is_replaced = witness.is_known and machine.public_port_of(witness.program) == THEIR_PORT
    require(is_replaced or waited < TIME_TO_MEND, "1: the owner's own server stays down, and ours is not in its place")
    return is_replaced


def doubt_is_never_a_pass(witness):
    news = witness.news
    if news.change and _is_worse(news.change):
        outcomes = [outcome for message in news.of_kind(Message) for outcome in message.run["outcomes"]]
        of_the_commit = [outcome for outcome in outcomes if outcome["commit"] == news.change.new.commit]
        warnings = [warning for outcome in of_the_commit for warning in outcome["warnings"]]
        if news.change.new.flaw == "errs once proved":  # a smoke benchmark that ran and failed is no mere doubt
            warnings = [warning for warning in warnings if "put off" in warning]
        gist = "2: a bad build was promoted, with no warning that it went untried"
        require(warnings or news.of_kind(Kill), gist, news.change.new.flaw)
    command = news.command
    if not (command and _may_cut_requests(command, news)):
        cut = [stop for stop in news.of_kind(Stop) if stop.was_busy and not stop.program.fails_in_service]
        require(not cut, "2: an honest request was cut")


def what_serves_is_watched(witness, waited=0):
    """Return whether the server does all that can be asked of it. That it does not is a fault only in time."""
    machine = witness.machine
    if witness.is_stopped:
        started = [start for start in witness.news.of_kind(Start) if start.in_service and start.program]
        require(not (started and witness.news.stayed_stopped), "3: a stopped server was started")
        require(machine.in_service is None, "3: a stopped server runs")
        return True
    reason = _why_it_should_serve(witness)
    if reason is None or (machine.is_serving and not witness.program.fails_in_service):
        return True
    patience = TIME_TO_MEND_AGAIN if witness.starts_today > MANY_STARTS else TIME_TO_MEND
    require(waited < patience + _time_for_a_shared_probe(witness), f"3: the server does not work, though {reason}")
    return False


def the_second_is_watched(witness, waited):
    """Return whether it works, if it could."""
    machine = witness.machine
    program = witness.wishes.second
    if program is None or program.lacks(machine.cpu_flags) or not machine.can_start_servers:
        return True
    if "second server" not in machine.troubles():
        return True
    require(waited < TIME_TO_MEND_AGAIN, "3: the second server does not work, though it could be restarted")
    return False


def silence_means_well(witness):
    """Read the new messages. None may repeat itself, or call over what is not."""
    for record in witness.news.of_kind(Message | Amnesia | Doubt):
        if isinstance(record, Amnesia):
            witness.inbox.excuse_what_is_open()
        elif isinstance(record, Doubt):
            witness.inbox.allow_a_reminder()
        elif record.arrived:
            is_news = witness.inbox.read(record)
            require(is_news, f"4: the owner was told twice of {record.alert or 'rebuilds with no verdict'}", record)
            _require_a_true_all_clear(witness, record)


def the_owner_knows(witness, waited):
    """Return whether the owner knows of all that is wrong, and of nothing that is over."""
    if not witness.machine.notifier_is_reachable:
        return True
    if witness.has_no_main_server and not witness.has_a_second and witness.machine.watcher.pid is None:
        return True  # nothing starts the watch on a host with no server
    wrong = _troubles(witness)
    untold = sorted(wrong - witness.inbox.troubles)
    over = sorted(witness.inbox.troubles_owed_an_end - wrong - _arguable_troubles(witness))
    patience = TIME_TO_TELL_AGAIN if witness.notifier_failed_today else TIME_TO_TELL
    patience += _time_for_a_shared_probe(witness) if untold == ["server"] else 0
    require(not untold or waited < patience, f"4: the owner was not told of {untold}")
    require(not over or waited < TIME_TO_TELL_OF_THE_END, f"4: the owner was not told of the end of {over}")
    return not untold and not over


def due_work_happens(witness, is_often_off):
    """This holds some minutes after a check."""
    machine = witness.machine
    now = machine.clock.now
    overdue = now - max(witness.sound_since, machine.upstream.asked_at) - LONGEST_SILENT_SCHEDULE
    if witness.inbox.troubles - {"late"}:
        return
    put_off_for = min(overdue, now - witness.troubled_at - LONGEST_SILENT_SCHEDULE)
    if witness.wishes.has_a_missed_window:
        is_told = "late" in witness.inbox.troubles or witness.notifier_failed_today
        require(put_off_for < LONGEST_PUTTING_OFF or is_told, "8: a rebuild is late, and the owner was not told")
    elif is_often_off:
        require(put_off_for < LONGEST_PUTTING_OFF, "8: a rebuild is put off without end")
    else:
        require(overdue < 0, "4: the schedule has stopped in silence")


def the_host_has_caught_up(witness):
    """This holds once nothing has been wrong for weeks."""
    if witness.program.fails_in_service:
        return  # the owner has been told, and no build can race against it
    require(witness.machine.is_serving, "3: the server does not work at the end of the year")
    newest = witness.machine.upstream.commits[-1]
    require(witness.program.commit == newest.id, "4: the schedule did not reach the newest commit")
    require(not witness.inbox.rebuilds_are_stuck, "4: the owner was not told that rebuilds work again")


def clients_keep_working(witness):
    machine = witness.machine
    for start in witness.news.of_kind(Start):
        if start.in_service and start.program:
            require(start.program.value_of("--alias") == ALIAS, "5: the model's name changed")
    if machine.is_serving:
        server = machine.in_service
        require(machine.public_port_of(server.program) in witness.wishes.ports, "5: the port changed")
        keys = witness.wishes.keys_of(server)
        require(keys or keys in witness.wishes.keys, "7: the server lets anybody in")
        require(witness.wishes.allow(keys), "5: the server takes other keys than the owner asked for", set(keys))
    if machine.door.is_up:
        require(machine.door.accepted == witness.door_keys, "5: the door's key changed")
    command = witness.news.command
    if command and command.name == "provision" and command.is_done and command.only_the_second_differs:
        require(not witness.news.of_kind(Stop), "5: adding or removing a server restarted another")


def the_door_leads_to_the_server(witness, waited):
    """Return whether it does. Like a server, it has some time to be mended."""
    machine = witness.machine
    if not (machine.has_door and machine.is_serving and witness.is_known) or machine.disk.is_read_only:
        return True
    is_right = machine.door.is_up and machine.door.leads_to(machine.in_service)
    require(is_right or waited < TIME_TO_MEND, "5: the door does not lead to the server")
    if is_right and machine.in_service.keys:
        require(machine.door.accepted, "7: the door lets anybody in to a server that has a key")
    return is_right


def the_way_out_always_works(witness):
    command = witness.news.command
    machine = witness.machine
    if command is None or command.is_killed:
        return
    if command.failure:
        require(not _must_succeed(witness, command), f"6: {command.name} failed", command.failure)
        if command.state_was_lost and machine.disk.is_sound and command.name != "recover":
            require("recover" in str(command.failure), f"6: {command.name} does not name recover", command.failure)
    elif command.name == "destroy":
        ours = [name for name, server in machine.servers.items() if server is not machine.theirs.running]
        left = [*ours, *machine.door.pids, *machine.layout.root.rglob("*")]
        left += filter(None, [machine.watcher.pid])
        require(not left, "6: destroy left something", left)
        require(not machine.theirs.is_taken_over, "6: destroy did not bring back the owner's own server")
    elif command.name == "rollback" and command.earlier_program:
        earlier = command.earlier_program
        is_back = (witness.program.argv[0], settings_of(witness.program)) == (earlier.argv[0], settings_of(earlier))
        require(is_back or earlier.fails_in_service, "6: rollback did not go back")


def nothing_happens_unasked(witness):
    machine, wishes, command = witness.machine, witness.wishes, witness.news.command
    unasked = sorted(settings_of(witness.program) - wishes.settings)
    require(not unasked, "7: settings serve that were never applied with success", unasked)
    if witness.news.of_kind(TheirStop):
        require(command and "yes" in command.flags, "7: the owner's own server was stopped unasked")
    require(not wishes.second or witness.has_a_second, "7: the second server was removed unasked")
    gone = [path for path in wishes.downloads | machine.disk.owners_files if not is_whole(path)]
    require(not gone, "7: a model was deleted unasked", gone)


def no_prompt_leaks(witness):
    messages = witness.news.of_kind(Message)
    require(all(PRIVATE_WORDS not in str(message.run) for message in messages), "7: a message quotes a server's log")
    history = witness.machine.layout.history
    if (messages or witness.news.command) and history.exists():
        require(PRIVATE_WORDS not in history.read_text(), "7: the history quotes a server's log")


def clients_are_strangers(witness):
    for fault in witness.machine.door.faults:
        raise Broken(f"9: {fault}")


AT_ALL_TIMES = (
    nothing_is_unexpected,
    never_stop_what_you_cannot_restart,
    their_server_is_not_lost,
    doubt_is_never_a_pass,
    what_serves_is_watched,
    silence_means_well,
    clients_keep_working,
    the_way_out_always_works,
    nothing_happens_unasked,
    no_prompt_leaks,
    clients_are_strangers,
)


IN_TIME = (
    what_serves_is_watched,
    the_second_is_watched,
    the_door_leads_to_the_server,
    their_server_comes_back,
    the_owner_knows,
)


def are_fulfilled(witness, waited):
    """Check the promises that take time, of a host that has been left alone for `waited` seconds."""
    return all([promise(witness, waited) for promise in IN_TIME])  # noqa: C419  each must be checked


def _may_cut_requests(command, news):
    if command.name in MAY_CUT_REQUESTS or "cut_requests" in command.flags:
        return True
    return command.name in APPLY_THE_FILE and news.key_changed


def _time_for_a_shared_probe(witness):
    """Two servers share what the watch may spend on test requests, so each is asked half as often."""
    return 6 * MINUTE if witness.has_had_a_second else 0


def _is_a_successor(move):
    is_on_the_port = isinstance(move, TheirStart) or (isinstance(move, Start) and move.in_service)
    return is_on_the_port and move.can_start


def _is_worse(change):
    """Whether the gate or the smoke benchmark could have seen a flaw that the incumbent did not have."""
    is_plain = change.new.flaw in ("slow", "garbled", "errs once proved")
    return is_plain and change.new.flaw != change.old.flaw and change.is_new


def _why_it_should_serve(witness):
    disk = witness.machine.disk
    if not witness.is_known or not witness.machine.can_start_servers:
        return None
    if witness.can_serve(witness.program):
        return "it could be restarted"
    if witness.program.fails_in_service:
        can_go_back = witness.is_on_probation and witness.can_serve(witness.last_change.old)
        return "it could be rolled back" if can_go_back and not disk.is_read_only else None
    if witness.lacks <= REBUILDING_MENDS and disk.is_sound:
        return "it could be rebuilt"
    return None


def _troubles(witness):
    troubles = witness.machine.troubles()
    if witness.machine.watcher.pid is None:
        troubles.discard("door")  # which the next watch mends, and so need not tell of
    if (witness.machine.in_service or witness).program.fails_in_service:
        troubles.add("server")  # though it works for a minute after each start
    if not witness.lacks:
        troubles.discard("fragile")  # a restart would bring another program, which lacks nothing
    if witness.is_stopped or not witness.is_known:
        troubles -= {"server", "fragile"}
    if witness.wishes.second is None:
        troubles -= {"second server", "second fragile"}
    if witness.state_is_lost:
        troubles.add("state")
    return troubles


def _arguable_troubles(witness):
    """Name those that the owner need not be told of, but that are not over either."""
    troubles = witness.machine.troubles()
    if witness.lacks or witness.model_was_replaced() or not witness.is_known:
        troubles.add("fragile")
    if not witness.has_a_second:
        troubles.discard("second server")
    if witness.state_is_lost:
        troubles |= {"server", "second server", "second fragile"}
    if witness.wishes.second and witness.wishes.second.lacks(witness.machine.cpu_flags):
        troubles.add("second fragile")
    if witness.may_be_late:
        troubles.add("late")
    if witness.is_forgotten or not witness.machine.disk.is_sound:
        troubles.add("state")
    return troubles


def _require_a_true_all_clear(witness, message):
    if not message.alert or message.verdict in UNDECIDED:
        return
    trouble = trouble_in(message)
    is_no_longer_ours = trouble in ("server", "fragile") and (witness.is_stopped or witness.is_forgotten)
    is_no_longer_ours |= trouble.startswith("second") and not witness.has_a_second
    if trouble in witness.inbox.troubles:
        return  # it is still open under the server's new name
    if trouble == "fragile" and not witness.lacks:
        return  # a restart would bring another program, which lacks nothing
    require(trouble not in message.troubles or is_no_longer_ours, f"4: {trouble} was called over, and is not", message)


def _must_succeed(witness, command):
    if witness.machine.disk.is_read_only:
        return command.name == "status" and not command.state_was_lost
    match command.name:
        case "gc" | "destroy":
            return True
        case "status":
            return command.program is not None
        case "recover":
            return not command.state_was_lost or witness.can_serve(witness.program)
        case "start" | "stop" | "restart":
            is_refused_rightly = command.name == "restart" and witness.is_stopped
            return witness.can_serve(command.program) and not witness.model_was_replaced() and not is_refused_rightly
        case "rollback":
            return witness.can_serve(command.earlier_program)
    return False
