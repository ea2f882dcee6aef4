import random

import pytest

from tests.support.activities import check, effects

CASES = [
    ("ruby", "system('rm a'); puts `rm b`; %x(rm c)", "delete a | delete b | delete c"),
    ("ruby", 'exec "rm", "a b" if x', "delete a b"),
    ("ruby", "puts 'system(\"rm a\")' # `rm b`", ""),
    ("ruby", 'puts "#{File.read(".env")}"', "read .env"),
    ("ruby", "FileUtils.rm_rf(Dir.home + '/a'); File.open('b', 'w')", "delete ~/a/** | write b"),
    ("ruby", 'system("ls #{name}")', "+doubt"),
    ("ruby", "eval 'File.delete(\"a\")'", "delete a"),
    ("perl", 'system "rm " . "a"; qx{rm b}; unlink "c", "d"', "delete a | delete b | delete c | delete d"),
    ("perl", "s/`rm a`/system(x)/g; print if /`/; y/'/\"/; $h{s} = $a / 2; print $`", ""),
    ("perl", "s/a/`rm a`/ge", "delete a"),
    (
        "perl",
        'open(my $f, "<", "$ENV{HOME}/.netrc"); open F, ">a"; open G, "rm b |"',
        "read ~/.netrc | write a | delete b",
    ),
    ("perl", "system($x)", "+doubt"),
]


@pytest.mark.parametrize(("language", "source", "expected"), CASES)
def test_what_a_one_liner_plainly_does(language, source, expected):
    check(language, source, expected, commands=False)


@pytest.mark.parametrize("language", ["ruby", "perl"])
def test_text_in_quotes_is_never_code(language):
    rng = random.Random(3)
    for _ in range(200):
        text = "".join(rng.choices(['system("x")', "`y`", "\\'", '"', "#", "/", "{", ";", "\n"], k=6))
        assert effects(language, f"print '{text}'; system('rm a')") == {"run rm a", "delete a"}
