"""The two syntaxes, with clap's help and clap's strictness.

In a command's terms, `<NAME>` is positional, `--flag=` takes a value, `...` repeats, and `:name`
is what the backend calls a value that is spelled otherwise.
"""

DIALECTS = {
    # The syntax as it was described in February 2026. It can only be discovered from help.
    "help": {
        "serve-http": ("serve", "--port="),
        "list-projects": ("projects", "--json"),
        "list-acks": ("ack_table", "--project= --agent= --limit="),
        "agents list": ("agents", "--project= --json"),
        "agents register": (
            "register",
            "--project= --program= --model= --name= --task= --attachments-policy= --json",
        ),
        "file_reservations list": ("reservation_table", "<PROJECT> --all"),
        "file_reservations reserve": (
            "reserve",
            "<PROJECT> <AGENT> <PATHS>... --ttl= --exclusive --shared --reason=",
        ),
        "file_reservations renew": ("renew", "<PROJECT> <AGENT> --extend-seconds= --ids=..."),
        "file_reservations release": ("release", "<PROJECT> <AGENT> --ids=..."),
        "mail send": (
            "send",
            "--project= --from=:sender --to= --cc= --subject= --body= --thread-id= --importance= "
            "--ack-required --json",
        ),
        "mail inbox": (
            "inbox",
            "--project= --agent= --limit= --urgent-only --include-bodies --json",
        ),
        "mail ack": ("ack", "<MESSAGE_ID> --project= --agent="),
        "mail search": ("search", "<QUERY> --project= --limit= --json"),
        "robot reservations": ("reservations_without_ids", "--project= --all --format="),
        "robot thread": ("thread", "<ID>:thread_id --project= --format="),
    },
    # An invented later release: other spellings, wrapped JSON, and sender tokens.
    "capabilities": {
        "capabilities": ("capabilities", "--json"),
        "serve-http": ("serve", "--port="),
        "projects list": ("projects", "--format="),
        "list-acks": ("ack_rows", "--project= --agent= --limit= --format="),
        "agents list": ("agents", "<PROJECT_KEY>:project --format="),
        "agents register": (
            "register",
            "--project-key=:project --program= --model= --name= --task-description=:task "
            "--attachments-policy= --format=",
        ),
        "reservations list": ("reservation_table", "--project= --all"),
        "reservations reserve": (
            "reserve",
            "--project= --agent= --path=...:paths --ttl-seconds=:ttl --exclusive --shared "
            "--reason= --json",
        ),
        "reservations renew": ("renew", "--project= --agent= --extend-seconds= --id=...:ids"),
        "reservations release": ("release", "<AGENT> <SLUG>:project --id=...:ids"),
        "mail send": (
            "send",
            "--project= --sender= --to= --cc= --subject= --body= --body-file= --body-stdin "
            "--thread=:thread_id --importance= --ack-required --no-convert-images --format=",
        ),
        "mail inbox": (
            "inbox",
            "--project= --agent= --limit= --urgent:urgent_only --bodies:include_bodies --format=",
        ),
        "mail ack": ("ack", "--project= --agent= --message=:message_id"),
        "mail search": ("search", "--query= --project= --limit= --format="),
        "robot reservations": ("reservations", "--project= --all --format="),
        "robot thread": ("thread", "<ID>:thread_id --project= --format="),
    },
}


class UsageError(Exception):
    pass


class Term:
    def __init__(self, text):
        text, _, name = text.partition(":")
        self.repeats = text.endswith("...")
        self.takes_value = "=" in text
        self.spelling = text.rstrip(".=")
        self.positional = text.startswith("<")
        self.name = name or self.spelling.strip("<->").replace("-", "_").lower()


class Syntax:
    def __init__(self, dialect, without):
        self.commands = {w: entry for w, entry in DIALECTS[dialect].items() if w not in without}
        self.without = without

    def terms(self, words):
        terms = map(Term, self.commands[words][1].split())
        return [term for term in terms if f"{words} {term.spelling}" not in self.without]

    def below(self, words):
        prefix = f"{words} " if words else ""
        rests = (name.removeprefix(prefix) for name in self.commands if name.startswith(prefix))
        return list(dict.fromkeys(rest.split()[0] for rest in rests))

    def split(self, arguments):
        """The words of the command, and the rest."""
        taken = 0
        while taken < len(arguments) and arguments[taken] in self.below(
            " ".join(arguments[:taken])
        ):
            taken += 1
        return " ".join(arguments[:taken]), arguments[taken:]

    def help(self, words):
        name = f"am {words}".strip()
        if words not in self.commands:
            listed = "".join(f"  {word:<20}Works with {word}\n" for word in self.below(words))
            return f"Usage: {name} <COMMAND>\n\nCommands:\n{listed}\nOptions:\n  -h, --help\n"
        arguments, options = [], ""
        for term in self.terms(words):
            if term.positional:
                arguments.append(term.spelling + "..." * term.repeats)
            else:
                value = f" <{term.name.upper()}>" if term.takes_value else ""
                options += f"      {term.spelling}{value}\n          Not the same as --body-file\n"
        listed = "".join(f"  {argument}  A value\n" for argument in arguments)
        return (
            f"Usage: {name} [OPTIONS] {' '.join(arguments)}\n\n"
            + (f"Arguments:\n{listed}\n" if arguments else "")
            + f"Options:\n{options}  -h, --help  Print help\n"
        )

    def described(self, words=""):
        """The `commands` of `capabilities --json`."""
        entries = []
        for word in self.below(words):
            path, entry = f"{words} {word}".strip(), {"name": word}
            if path in self.commands:
                terms = self.terms(path)
                entry["options"] = [
                    {"long": term.spelling[2:], "takes_value": term.takes_value}
                    for term in terms
                    if not term.positional
                ]
                entry["arguments"] = [
                    {"name": term.spelling.strip("<>").lower(), "required": True}
                    for term in terms
                    if term.positional
                ]
            else:
                entry["subcommands"] = self.described(path)
            entries.append(entry)
        return entries

    def parse(self, words, arguments):
        if words not in self.commands:
            raise UsageError("unrecognized subcommand")
        terms = self.terms(words)
        flags = {term.spelling: term for term in terms if not term.positional}
        values, positional, rest = {}, [], iter(arguments)
        for argument in rest:
            if argument == "--":
                positional += rest
            elif argument.startswith("-"):
                flag, joined, value = argument.partition("=")
                term = flags.get(flag)
                if not term or (joined and not term.takes_value):
                    raise UsageError(f"unexpected argument '{flag}' found")
                if term.takes_value and not joined and (value := next(rest, "-"))[:1] == "-":
                    raise UsageError(f"a value is required for '{flag}'")
                if term.repeats:
                    values.setdefault(term.name, []).append(value)
                else:
                    values[term.name] = value if term.takes_value else True
            else:
                positional.append(argument)
        for term in (term for term in terms if term.positional):
            if not positional:
                raise UsageError(f"the required argument {term.spelling} was not provided")
            if term.repeats:
                values[term.name], positional = positional, []
            else:
                values[term.name] = positional.pop(0)
        if positional:
            raise UsageError(f"unexpected argument '{positional[0]}' found")
        return values
