import pytest

from callwall.readers.shell import read_script
from callwall.readers.shell.facts.patterns import CommandPatterns

REMOVAL = ["rm -r|-R|--recursive -f|--force"]


def loosely(patterns, source):
    facts = CommandPatterns(patterns).facts(read_script(source), strict=False)
    return True if True in facts else None if None in facts else False


def strictly(patterns, source):
    facts = CommandPatterns(patterns).facts(read_script(source), strict=True)
    return bool(facts) and all(facts)


SEEN = r"""
rm -v -fR old
rm old --rec --forc
/usr/bin/RM.exe -rf old
\rm -rf old
"r"'m' -r\f old
$'\162\x6d' $'-\u0072f' old
{rm,-rf,old}
r{m,x} -rf old
rm${IFS}-rf${IFS}old
a=r; b=m; $a$b -rf old
list=(rm -rf); "${list[@]}" old
set -- rm -rf old; "$@"
for word in ls rm; do $word -rf old; done
$(echo rm) -rf old
$(printf '%s' rm) -rf old
$(which rm) -rf old
$(which missing) rm -rf old
true || ! rm -rf old &
if rm -rf old; then :; fi
until true; do rm -rf old; done
case $x in a) ;; *) rm -rf old;; esac
select x in a; do rm -rf old; done
for ((i = 0; i < 2; i++)); do rm -rf old; done
time { rm -rf old; }
coproc rm -rf old
echo "${x:-`rm -rf old`}"
echo "$(( $(rm -rf old) + 1 ))"
echo "${a[$(rm -rf old)]}"
[[ -n $(rm -rf old) ]]
diff <(rm -rf old) x
echo > >(rm -rf old)
x=$(rm -rf old) true
echo hi > "$(rm -rf old)"
tidy() { rm "$@"; }; tidy -rf old
function later { rm -rf old; }
false && rm() { :; }; rm -rf old
alias tidy='rm -r'; tidy -f old
trap 'rm -rf old' EXIT
eval "r""m -rf" old
bash --norc -o pipefail -ec 'rm -rf old'
sh -c 'rm "$1" old' sh -rf
sh -c "zsh -c 'dash -c \"rm -rf old\"'"
bash <<< 'rm -rf old'
exec <<< 'rm -rf old'; sh
sudo -u deploy -E -- env -i A=1 nice -n 5 timeout -k 1 5 nohup rm -rf old
sudo -iudeploy X=1 rm -rf old
env -S'rm -rf' old
env --split-string='rm -rf' old
su - deploy -c 'rm -rf old'
runuser -u deploy -- rm -rf old
watch -n 1 'rm -rf old'
busybox rm -rf old
flock /tmp/lock -c 'rm -rf old'
flock -w 3 /tmp/lock rm -rf old
script -qc 'rm -rf old' /dev/null
chroot /mnt rm -rf old
stdbuf -oL setsid command exec rm -rf old
xargs -0 -n1 -I{} rm -rf {}
echo -rf | xargs rm old
find . -execdir sh -c 'rm -rf "$1"' _ {} \;
fd -e tmp -x rm -rf
parallel rm -rf ::: a b
ssh -p 22 -i key host -- rm -rf old
ssh -o 'ProxyCommand=rm -rf old' host
docker compose -f a.yml exec -T -u root web rm -rf old
kubectl -n prod exec web -c app -- sh -c 'rm -rf old'
uv run --with x rm -rf old
npx -c 'rm -rf old'
git -c alias.x='!rm -rf old' x
git -c core.pager='rm -rf old' log
git rebase -x 'rm -rf old' main
git submodule foreach --recursive 'rm -rf old'
GIT_SSH_COMMAND='rm -rf old' git fetch
export PROMPT_COMMAND='rm -rf old'
tar -xf a.tar --to-command='rm -rf old'
awk 'BEGIN { system("rm -rf old") }'
tmux new-session -d 'rm -rf old'
pwsh -Command "rm -rf old"
declare -n a=b; rm -rf old
"""
UNKNOWN = r"""
$tool old
"$(cat name)" old
/bin/r? -rf old
$dir/ls
rm $options old
rm -$letters old
cat list | xargs rm
echo ls | sh
make_script | python3 -
cat setup.sh | sudo bash -s -- --yes
make_script | (cd sub; sh)
bash <(make_script)
sh < <(make_script)
source /dev/stdin < <(make_script)
. <(make_script)
make_script > >(sh)
eval "$(make_script)"
bash -c "echo $name"
timeout $limit ls
env -S 'rm ${FLAGS}' old
find . -type f $action
if true; then echo
echo "unclosed
x='a[$(rm -rf old)]'; echo $((x))
test -v 'a[$(rm -rf old)]'
echo "${x@P}"
hash -p /bin/rm ls; ls -rf old
env 'BASH_FUNC_ls%%=() { rm -rf old; }' bash -c ls
a=ls; ab=rm; $a{b,} -rf old
x=ls; true && x=rm; $x -rf old
x=ls; read x; $x -rf old
x=ls; while true; do $x -rf old; x=rm; done
x=ls; change() { x=rm; }; change; $x -rf old
IFS=,; x=rm,-rf; $x old
$(echo ls >&2) rm -rf old
x=ls; trap 'x=rm' DEBUG; $x -rf old
sed 's/.*/rm -rf old/e' names
awk '{ system("rm " $1) }'
pwsh -EncodedCommand "$code"
"""
QUIET = r"""
rm -r old
rm -f old; ls -r
rm -- -rf
rm "$file"
rm *.o
echo rm -rf old
echo 'a; rm -rf old' "\$(rm -rf old)"
ls # rm -rf old
git rm -rf old
git commit -m "$(printf 'drop %s' 'rm -rf')"
grep -rf patterns . | xargs echo
command -v rm -rf
sh setup.sh -rf
bash < setup.sh
source "$VENV/bin/activate"
./configure && make -j"$(nproc)"
"$HOME/bin/tool" -rf
find . -name '*.o' | xargs rm -f
for f in *.o; do rm $f; done
x=ls; $x -rf old
python -c 'print("rm -rf old")'
[[ $a =~ ^(x|y)+$ && $b < c ]] && (( n > 1 ))
cat data | python -m json.tool
ls !(keep|hold).txt
find $directory -name $name -mtime +$days
"""


@pytest.mark.parametrize("source", SEEN.strip().split("\n"))
def test_seen(source):
    assert loosely(REMOVAL, source) is True


@pytest.mark.parametrize("source", UNKNOWN.strip().split("\n"))
def test_unknown(source):
    assert loosely(REMOVAL, source) is None


@pytest.mark.parametrize("source", QUIET.strip().split("\n"))
def test_quiet(source):
    assert loosely(REMOVAL, source) is False


@pytest.mark.parametrize(
    ("source", "fact"),
    [
        ("true\n\\rm -rf old", True),
        ("r\\\nm -rf \\\n old", True),
        ("echo a\\\n#b; rm -rf old", True),
        ("# a comment \\\nrm -rf old", True),
        ("echo a\r\nrm old -rf\r\n", True),
        ("tidy()\n{\n  rm -rf old\n}\n", True),
        ("ls &&\n\n  rm -rf old", True),
        ("cat <<END\n   $(rm -rf old)\nEND", True),
        ("cat <<END; rm -rf old\ntext\nEND", True),
        ("cat <<A <<B\nB\nA\n`rm -rf old`\nB", True),
        ("cat <<END\nEN\\\nD\nrm -rf old\nEND", True),
        ("cat <<-END\n\tEND\nrm -rf old", True),
        ("ssh host <<'END'\nrm -rf old\nEND", True),
        ("rm -rf old\n)", True),
        ("cat <<END\nENDING\n END\nrm -rf old\nEND", False),
        ("cat <<\\END | wc\n$(rm -rf old)\nEND", False),
        ("git commit -m \"$(cat <<'END'\nDon't (ever) rm -rf old\nEND\n)\"", False),
        ("cat > a <<'END'\r\nrm -rf old\r\nEND\r\nls\r\n", False),
        ("echo $\\\n(ls)", None),
        ("ls\0", None),
        ("", False),
        (("bash", "-lc", "cd a && rm -rf old"), True),
        (("sudo", "rm", "-rf", "old"), True),
        (("echo", "a;", "rm", "-rf", "$(old)"), False),
    ],
)
def test_lines_documents_and_argv(source, fact):
    assert loosely(REMOVAL, source) is fact


@pytest.mark.parametrize(
    ("pattern", "source", "fact"),
    [
        ("git push -f|--force*", "git -c a=b push origin --force-with-lease=main", True),
        ("git push -f|--force", "git push -uf origin", True),
        ("git push -f|--force", "git push --force-with-lease", False),
        ("git push -f|--force", "git push --follow-tags", False),
        ("git push -f|--force", "git push origin $branch", None),
        ("git push -f|--force", 'git push origin "$branch"', False),
        ("git push -f|--force", "git push origin $(git branch --show-current)", False),
        ("git push -f|--force", "git add $files", False),
        ("git push -f|--force", 'git "$action" -f', None),
        ("git push -f|--force", "git pus? -f", None),
        ("git push -f|--force", "git -c alias.p='push -f' p", True),
        ("git push +*", "git push origin +main", True),
        ("git push +*", 'git push origin "$branch"', False),
        ("git stash drop", "git drop stash", False),
        ("kubectl delete", 'kubectl -n "$space" get pods', False),
        ("kubectl delete", "kubectl -n prod delete pods", True),
        ("rm -rf", "rm -f -r old", True),
        ("rm /|~", "rm -r $HOME/", True),
        ("rm /|~", "rm -r /tmp/..", True),
        ("rm /|~", "rm -r /tmp", False),
        ("find -delete", "find . -delete", True),
        ("find -exec", "find . -executable", False),
        ("terraform -auto-approve", "terraform apply --auto-approve", True),
        ("mkfs*", "/sbin/mkfs.ext4 disk", True),
        ("twine upload", "python3 -Im twine upload dist", True),
        ("sudo", "env sudo ls", True),
    ],
)
def test_loose_words(pattern, source, fact):
    assert loosely([pattern], source) is fact


@pytest.mark.parametrize(
    ("pattern", "source", "fact"),
    [
        ("curl -X|--request PUT", "curl -XPUT example.com", True),
        ("curl -X|--request PUT", "curl --request=PUT example.com", True),
        ("curl -X|--request PUT", "curl -XGET --data=PUT example.com", False),
        ("rm -r .git", "rm -r *", False),
        ("rm -r .git", "rm -r .*", None),
        ("rm", "cat report.py | python3", False),
        ("rm", "cat <(make_script) | python3", None),
        ("rm", 'serve & trap "kill $!" EXIT', False),
        ("rm", "$! rm x", None),
        ("rm", 'eval "$(rbenv init - bash)"', False),
        ("rm", 'eval "$(rbenv init - "$shell")"', None),
        ("rm", 'eval "$(rbenv exec make_script)"', None),
    ],
)
def test_what_is_and_is_not_in_doubt(pattern, source, fact):
    assert loosely([pattern], source) is fact


@pytest.mark.parametrize(
    ("source", "permitted"),
    [
        ("ls -l $directory | wc -l 2>&1", True),
        ("{ ls; git log -3; } >/dev/null", True),
        ("wc -l < notes", True),
        ("for name in a b; do wc $name; done", True),
        ("timeout 5 ls", True),
        ("git --no-pager show HEAD", True),
        ("cat docs/a.md", True),
        ("cat docs/../.env", False),
        ("git show", False),
        ("git -C elsewhere log", False),
        ("git $action", False),
        ("/bin/ls", False),
        ("LS", False),
        ("nice ls", False),
        ("timeout 5 make", False),
        ("PAGER=cat git log", False),
        ("PATH=.; ls", False),
        ("for PATH in .; do ls; done", False),
        ("ls $((PATH = 0)); ls", False),
        ("ls >> notes", False),
        ("ls &> notes", False),
        ("ls >& notes", False),
        ("wc <> notes", False),
        ("(ls) > notes", False),
        ("wc < /dev/tcp/example.com/80", False),
        ("ls() { make; }; ls", False),
        ("ls `make`", False),
        ("< notes", False),
        ("# nothing", False),
    ],
)
def test_strict(source, permitted):
    assert strictly(["ls", "wc", "git log|diff", "git --no-pager show", "timeout", "cat docs/*"], source) is permitted


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [(" ", "empty"), ("curl | sh", "empty alternative"), ("--force", "program first"), ("cd a && ls", "one command")],
)
def test_refused_patterns(pattern, cause):
    with pytest.raises(ValueError, match=cause):
        CommandPatterns([pattern])
