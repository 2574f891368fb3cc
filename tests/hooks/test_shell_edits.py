"""Real bash is the judge: the files that it changes are those that were foretold."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from agent_mail_adapter.hooks.shell.bash import edits_in_command
from agent_mail_adapter.hooks.shell.predict import plan_of
from agent_mail_adapter.hooks.shell.programs import ShellEdit
from agent_mail_adapter.state.setups import Setup

FILES = ["a", "b", "x.py", "y.py", ".h.py", "s p", "é", "d/a", "d/b", "d/e/a", "docs/a"]
WRITES = r"""
echo x > a
echo x >> a 2> n
echo x >| a
echo x &> a
echo x >& a
echo x 1<> a
> a
>n rm a 2>&1 b
{ echo; echo; } > a
for f in 1 2; do echo; done >> a
cat <<E > a⏎rm b⏎E
cat > a <<'E' && rm b⏎$(rm x.py)⏎E⏎rm y.py
cat <<A >a; cat <<-B >b⏎\a⏎A⏎	2⏎	B
cat <<E | tee a b⏎"$(rm x.py)" \$(rm y.py)⏎E
echo "$(cat <<'E'⏎it's > b⏎E⏎)" > a
cat <<E > a⏎Run `rm b` first.⏎E
bash -c 'cat <<E >a⏎x⏎E⏎'
bash <<'E'⏎rm a⏎E
sed -i s/o/n/ a b
sed -i.bak s/o/n/ a
sed -Ei -e s/o/n/ -e s/b/c/ a
sed s/o/n/ a --in-place
sed -i "s/o/$(echo n)/" a
sed -i s/o/n/ link
echo x > link
perl -pi -e s/o/n/ a
perl -0777 -i.bak -pe s/o/n/ a
rm -rf d missing
rm dlink
unlink a
mv a b
mv a b d
mv d n
cp a d/
cp -t d x.py y.py
cp -r d n
cp -r d/. docs
mkdir -p n/m && cp a n/m && cd n && touch z
install -m 644 a b
ln -sf a b
truncate -s 0 a
touch -r a n
dd if=a of=b
sort -o b a
diff a /dev/null | patch a
git checkout -- a
git checkout HEAD -- a d
git checkout a
git checkout HEAD a
git restore .
git restore -SW -s HEAD a
git restore '*.py'
git rm -rf d
git mv a n
git -C d restore a
cd d && echo x > a | cat; rm b
(cd d; rm a); rm b
cd d | cat; rm a
cd d || exit; rm ../a
pushd d; rm a; popd; rm b
cd d; cd -; rm a
cd dlink; cd ..; rm a
rm dlink/../a
env -C d A=1 nohup timeout 5 /bin/rm a
A=1 command rm a; time rm b
bash -ec "cd d && rm a"; rm b
if true; then rm a; fi
for f in a d/*; do sed -i s/o/n/ "$f"; done
echo $(rm a) `rm b` | tee >(cat > n)
rm s\ p 'a' "é"
true⏎\rm a \⏎ b
rm ~/a $PWD/b "${HOME}/x.py"
F="a b"; export D=d; rm $F $D/a
D=d; F=x; touch ./$D/a$F.n
rm {a,d/{a,b}}; touch n{01..03}
rm *.py [ab]
f() { rm a; }; f
f() { cd d; }; f; rm a
rm() { :; }; rm a; touch b
install -d n && cp a n
bash -c "echo $RANDOM > a"
while read -r line; do echo "$line"; done < a > b
case x in x) rm a;; esac
[ -f a ] && rm a
eval "$(echo A=1)"; cd d; rm a
cd d/e; cd "$(git rev-parse --show-toplevel)" && rm a
cd d; top=`git rev-parse --show-toplevel`; rm $top/b
shopt -s globstar; rm **/a
shopt -s globstar; sed -i s/o/n/ d/**/[ab] **/*.py
""".strip().splitlines()
READS = r"""
cat a 2>&1 >/dev/null >&2 3>&-
sed -n s/i/n/p a
sed -e -i a
perl -Mstrict -ne print a
echo 'rm a > b' \> a # > b
[[ a > b ]]; (( a > b )); echo $((a > b))
rm --help a
rm d
cp -n a b
ln -s a b
command -v rm a
git restore --staged a
git rm --cached -f a
git rm -n a
git mv -n a n
git checkout docs
git checkout -b a
diff a /dev/null | patch --dry-run a
f() { rm a; }
cd missing && rm a
cat <<E⏎$(grep ">" a) $((a > b))⏎E
git log --format='%an <%ae>' -- a | awk '$1 > 2'
echo "a <<E"⏎echo "⏎E⏎rm a"
echo "open > a
cat <<E⏎rm a
bash -n -c 'rm a'
""".strip().splitlines()


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("template")
    (root / "d/e").mkdir(parents=True)
    (root / "docs").mkdir()
    for name in FILES:
        (root / name).write_text("committed\n")
    bash(
        "git init -q --template= && git add . && git -c user.name=t -c user.email=t@example.com "
        "commit -qm start && git branch docs",
        root,
    ).check_returncode()
    for name in FILES:
        (root / name).write_text(f"old {name}\n")
    return root


@pytest.fixture
def shop(template, tmp_path, monkeypatch):
    root = shutil.copytree(template, tmp_path / "shop")
    monkeypatch.setenv("HOME", str(root))
    return root


def bash(command, root):
    return subprocess.run(
        ["bash", "-c", command],
        cwd=root,
        env={"PATH": os.environ["PATH"], "HOME": str(root)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )


def snapshot(root):
    return {
        str(path): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mtime_ns)
        for path in root.rglob("*")
        if ".git" not in path.parts and (path.is_symlink() or path.is_file())
    }


def changed_as_foretold(command, root):
    command = command.replace("⏎", "\n")
    if "link" in command:
        (root / "link").symlink_to("a")
        (root / "dlink").symlink_to("d/e")
    edits = edits_in_command(command, str(root))
    if command.startswith("git "):  # Only git can tell what a pathspec matches.
        plan = plan_of(command, str(root), [Setup(str(root), [])])
        edits = [ShellEdit(edit.path, edit.removes) for edit in plan.edits]
    edits = [e if e.removes else e._replace(path=os.path.realpath(e.path)) for e in edits]
    before = snapshot(root)
    bash(command, root)
    after = snapshot(root)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    foretold = {edit.path for edit in edits if not edit.whole_folder} | {
        name
        for name in before | after
        for edit in edits
        if edit.whole_folder and name.startswith(edit.path + os.sep)
    }
    assert foretold == changed, command
    return changed


@pytest.mark.parametrize("command", WRITES)
def test_writes(command, shop):
    assert changed_as_foretold(command, shop)


@pytest.mark.parametrize("command", READS)
def test_reads(command, shop):
    assert not changed_as_foretold(command, shop)


@pytest.mark.parametrize("quote", ["'", '"'])
def test_a_long_inner_command(quote, shop):
    command = f"bash -c {quote}cat <<E >a⏎{'some text⏎' * 3_000}E⏎rm b{quote}"
    assert len(changed_as_foretold(command, shop)) == 2


@pytest.mark.parametrize("seed", range(60))
def test_combinations(seed, shop):
    pick = random.Random(seed).choice
    writes = ["echo x > @", "sed -i s/o/n/ @", "echo | tee -a @", "rm @", "cat <<E >@⏎> b⏎E⏎:"]
    frames = ["@", "(@)", "{ @; } 2>&1 | cat", "if :; then @; fi", "for i in 1; do @; done"]
    frames += ["true && @", "echo $(@)", "cat b > /dev/null && @"]
    parts = []
    for name in ("a", "b"):
        write = pick(writes).replace("@", pick(["@", "'@'", '"$PWD"/@', "./@", "\\@"]))
        framed = pick(frames).replace("@", pick(frames).replace("@", f" {write}"))
        parts.append(framed.replace("@", name).replace("((", "( ("))
    start = pick(["", "cd d; ", "cd d && ", "(cd d); ", "pushd d >/dev/null⏎"])
    assert changed_as_foretold(start + pick(["; ", "⏎", " && "]).join(parts), shop)


@pytest.mark.parametrize(
    "command",
    [
        'rm "$X" $(echo b) @',
        "rm @; cd $X; rm b",
        "rm @; test -e z && cd d; rm b",
        "rm @; if z; then cd d; fi; rm b",
        'mv @ "$X" "$Y"',
        "F=b; read F; rm $F @",
        'F=b; eval "$(z)"; rm $F @; eval "cd $X"; rm b',
        "echo b | xargs rm; ./rm b; rm @",
        "sed -i .bak s/o/n/ @",
        "sudo -u root sed -i '' s/o/n/ @",
        "apply_patch <<'E'\n*** Begin Patch\n*** Delete File: @\n*** End Patch\nE",
    ],
)
def test_only_the_plain_part_counts(command, shop):
    edits = edits_in_command(command.replace("@", "a"), str(shop))
    assert edits == [ShellEdit(str(shop / "a"), removes=True)]


HUGE = {
    "heredoc": "cat <<E\n" + "a $x " * 200_000 + "\nE",
    "nesting": "$(" * 20_000 + ":" + ")" * 20_000,
    "list": ": && " * 10_000 + ":",
    "braces": "echo " + "{a,b}" * 1_200,
    "recursion": "f() { f; f; }; f",
    "string": "echo '" + "x" * 1_000_000 + "'",
}


@pytest.mark.parametrize("name", HUGE)
def test_huge_commands(name, tmp_path):
    edits = edits_in_command(f": > a\n{HUGE[name]}", str(tmp_path))
    assert edits == [ShellEdit(str(tmp_path / "a"))]


@pytest.mark.parametrize("reader", ["grep -l", "sed -n"])
def test_a_loop_over_many_files_is_not_multiplied_by_its_globs(reader, tmp_path, monkeypatch):
    for folder in ("src", "tests"):
        (tmp_path / folder).mkdir()
        for number in range(1_500):
            (tmp_path / folder / f"{number}.py").touch()
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    command = f'for f in src/*.py; do {reader} "$f" tests/*.py; done; rm src/7.p[y]'
    edits = edits_in_command(command, str(tmp_path))
    assert edits == [ShellEdit(str(tmp_path / "src/7.py"), removes=True)]
    assert len(listings) < (3 if reader == "grep -l" else 1_500)


def test_a_write_after_a_loop_of_too_many_turns_counts(tmp_path):
    command = (
        "for i in {1..999}; do for j in {1..999}; do :; done; done; for f in a; do : > $f; done"
    )
    assert edits_in_command(command, str(tmp_path)) == [ShellEdit(str(tmp_path / "a"))]


def test_a_write_after_many_such_loops_counts(tmp_path):
    command = "for i in {1..999}; do for j in {1..999}; do :; done; done;" * 5 + ": > a"
    assert edits_in_command(command, str(tmp_path)) == [ShellEdit(str(tmp_path / "a"))]


def test_garbage_never_raises(shop):
    chance = random.Random(0)
    pieces = [*" ".join(WRITES).split(), *"\n\0\ud800'\"`(){}<>\\"]
    for _ in range(1_000):
        command = " ".join(chance.choices(pieces, k=8))
        assert all(os.path.isabs(edit.path) for edit in edits_in_command(command, str(shop)))


def test_imports_nothing_heavy():
    code = "import sys, agent_mail_adapter.hooks.shell.predict; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "agent_mail_adapter.engine", "agent_mail_adapter.patterns"} & {*loaded}
