"""Splits a command's words into options and operands, as getopt does."""

from collections.abc import Sequence

from msgspec import Struct

_WHOLE_OPTIONS = frozenset(("--head", "--file", "--dir", "--out"))  # each also starts a longer one
_CURL = (
    "-A -b -c -C -d -D -e -E -F -H -K -m -o -P -Q -r -t -T -u -U -w -x -X -y -Y -z --aws-sigv4 --cacert --capath "
    "--cert --cert-type --ciphers --config --connect-timeout --connect-to --continue-at --cookie --cookie-jar --data "
    "--data-ascii --data-binary --data-raw --data-urlencode --dns-servers --doh-url --dump-header --form "
    "--form-string --header --interface --json --keepalive-time --key --key-type --limit-rate --local-port "
    "--max-filesize --max-redirs --max-time --netrc-file --noproxy --oauth2-bearer --output --output-dir "
    "--parallel-max --pass --preproxy --proto --proxy --proxy-header --proxy-user --range --referer --request "
    "--request-target --resolve --retry --retry-delay --retry-max-time --socks4 --socks4a --socks5 --socks5-hostname "
    "--speed-limit --speed-time --stderr --time-cond --tls-max --trace --trace-ascii --unix-socket --upload-file "
    "--url --url-query --user --user-agent --variable --write-out"
)
_WGET = (
    "-a -A -B -D -e -i -I -l -o -O -P -Q -R -t -T -U -w -X --accept --append-output --base --body-data --body-file "
    "--ca-certificate --certificate --connect-timeout --cut-dirs --directory-prefix --domains --execute --header "
    "--http-password --http-user --input-file --level --limit-rate --load-cookies --method --output-document "
    "--output-file --password --post-data --post-file --private-key --read-timeout --referer --reject --save-cookies "
    "--timeout --tries --user --user-agent --wait --waitretry"
)
DOWNLOAD_OPTIONS = {"curl": _CURL, "wget": _WGET, "wget2": _WGET}


class Options(Struct, gc=False):
    given: list[tuple[str, str]]  # each option, and its value or ""
    operands: list[str]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        """The values of the options in `names`, which are separated by spaces. A long one may be cut short."""
        return [value for option, value in self.given if _among(option, names)]


def _among(option: str, names: str) -> bool:
    """`--user` is not `--user-agent` cut short, so an option cut at a hyphen is taken for one of its own."""
    names = f" {names} "
    if f" {option} " in names:
        return True
    may_be_cut = option.startswith("--") and len(option) > 4 and option not in _WHOLE_OPTIONS
    return may_be_cut and f" {option}" in names and f" {option}-" not in names


def read_options(words: Sequence[str], valued: str = "", *, leading: bool = False, attached: str = "") -> Options:
    """`valued` names the options that take a value; `attached`, those that take one only within their own word.

    With `leading`, options end at the first operand, as they do for a program that starts another.
    """
    given: list[tuple[str, str]] = []
    operands: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            break
        if len(word) < 2 or word[0] != "-":
            operands.append(word)
            if leading:
                break
        elif word[1] == "-" or (len(word) > 2 and _among(word.partition("=")[0], valued)):
            option, equals, value = word.partition("=")
            given.append((option, value if equals or not _among(option, valued) else next(remaining, "")))
        else:
            for index, letter in enumerate(word[1:64], 2):
                option = "-" + letter
                if _among(option, valued):
                    given.append((option, word[index:] or next(remaining, "")))
                    break
                if _among(option, attached):
                    given.append((option, word[index:]))
                    break
                given.append((option, ""))
    return Options(given, [*operands, *remaining])
