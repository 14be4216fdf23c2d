"""What the owner has asked for, by running a command with a host file. Nothing else may come to serve."""

import re
from dataclasses import replace

from tests.year.host_file import THEIR_PORT
from tests.year.theirs import THEIR_KEY, but_for_theirs

APPLY_THE_FILE = ("provision", "rebuild", "recover")
GENERATED = "a key that the host makes up"
GENERATED_KEY = re.compile("[0-9a-f]{48}")
ANYBODY = frozenset()


def settings_of(program):
    return {("model", program.model.name), ("threads", program.value_of("--threads")), ("option", program.option)}


def _settings_in(file):
    return {("model", file.model), ("threads", str(file.threads)), ("option", str(file.build_option))}


class Wishes:
    """A command that fails or is killed may leave the old port and key or the new, until it is seen which."""

    def __init__(self, machine):
        self.machine = machine
        self.ports = set()
        self.keys = {ANYBODY}  # each is a set of all the keys that get in
        self._generated = None  # the key that clients were given, if the host made it up
        self.settings = set()  # all that a command of the owner's has applied
        self.second = None  # the second server's program, from when it has served until the owner removes it
        self.downloads = set()  # the models that have served, until the owner runs gc
        self.has_a_missed_window = False
        self._has_agreed_to_take_over = False
        self.may_take_their_key = False  # beside its own, which a takeover that failed may leave behind
        self.in_force = None  # the host file of the last provision or rebuild that succeeded
        self.provisioned = None  # the host file, if nothing but edits have followed its provision

    def note(self, command, program, is_stopped):
        """Take in a command that has ended. `program` is what the main server now runs."""
        file = command.file
        if command.name in ("gc", "destroy"):
            self.downloads.clear()
        if command.name == "destroy" or (
            command.name == "provision" and "yes" in command.flags and not file.has_second
        ):
            self.second = None
        if command.name not in APPLY_THE_FILE:
            return
        self.ports.add(file.port)
        self._has_agreed_to_take_over |= _takes_over(command)
        self.may_take_their_key |= _takes_over(command) and not command.is_done
        if command.begins_anew:
            self.keys |= {ANYBODY}
        wanted_keys = self._keys_wanted_by(command)
        self.keys |= wanted_keys | self._keys_on_the_way(command)
        self.settings |= settings_of(program) & _settings_in(file)
        self.has_a_missed_window |= file.mistake == "window"
        if command.name == "recover":
            self.settings |= {("option", program.option)}  # with no process to ask, it takes any build of the commit
            return
        if command.is_done:
            self.in_force = file
            self.settings |= _settings_in(file)
            self.has_a_missed_window = file.mistake == "window"
            if not is_stopped:
                self.ports = {file.port}
                self.keys = wanted_keys
        elif command.could_change_the_key and not command.is_killed and file.api_key:
            self.keys = wanted_keys if file.given_key else self.keys - {ANYBODY}

    def look(self, second_is_proved):
        """Take in what serves now."""
        second = self.machine.second
        if second and second.is_working and second_is_proved:
            self.second = second.program
            self.downloads.add(second.program.model)
        if self.machine.is_serving and self._generated is None:
            self._generated = next((key for key in self.machine.in_service.keys if GENERATED_KEY.fullmatch(key)), None)

    def allow(self, keys):
        if self.may_take_their_key:
            return but_for_theirs(keys) in map(but_for_theirs, self.keys)
        return keys in self.keys

    def keys_of(self, server):
        return frozenset(GENERATED if key == self._generated else key for key in server.keys)

    def settle(self):
        """Clients come to rely on what has served for some minutes."""
        if self.machine.is_serving:
            self.ports = {self.machine.public_port_of(self.machine.in_service.program)}
            self.keys = {self.keys_of(self.machine.in_service)}

    def forget_the_second(self):
        """Once the state is lost, the host knows of no server that the host file does not have."""
        self.second = None
        self.downloads.clear()

    def only_the_second_differs(self, file):
        return self.provisioned == replace(file, has_second=not file.has_second)

    def _keys_wanted_by(self, command):
        return {frozenset([command.file.given_key])} if command.file.given_key else self._with_keys_added(command)

    def _keys_on_the_way(self, command):
        """Keys are added before a given one replaces them, and a takeover may fail after one was generated."""
        generated = {keys or frozenset([GENERATED]) for keys in self.keys} if command.file.api_key else set()
        given = {frozenset([command.file.given_key])} if command.file.given_key else set()
        return (
            generated | self._with_keys_added(command) | {keys | {THEIR_KEY} for keys in given if _takes_over(command)}
        )

    def _with_keys_added(self, command):
        if _takes_over(command):
            return {keys | {THEIR_KEY} for keys in (self.keys if command.program else [ANYBODY])}
        keys = {keys or frozenset([GENERATED]) for keys in self.keys} if command.file.api_key else self.keys
        if self._has_agreed_to_take_over and command.file.port == THEIR_PORT:  # though their server has gone since
            return keys | {each | {THEIR_KEY} for each in self.keys}
        return keys


def _takes_over(command):
    return command.met_their_server and command.file.port == THEIR_PORT and "yes" in command.flags
