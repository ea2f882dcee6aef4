import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.readers.json_text import write_json
from callwall.readers.secrets import mask_for_log, result_masker
from callwall.readers.secrets.masking import may_hold_secret
from tests.support.credentials import noise

mask_result = result_masker().mask
MASKERS = pytest.mark.parametrize("mask", [mask_for_log, mask_result], ids=["log", "result"])
KEYS = [noise(24), noise(32, "0123456789abcdef"), noise(21, seed=4) + "+/x==", "Zq7-" + noise(18, seed=2)]
PASSWORDS = ["hunter2", "Tr0ub4dor&3", "p@ssW0rd!", "Summer2031", "s3cret_pw9x", *KEYS]

# `§` is the secret.
WITH_A_PASSWORD = r"""
PGPASSWORD=§ psql -h db
export DB_PASS='§' && make
password: §
  - POSTGRES_PASSWORD=§
    POSTGRES_PASSWORD: § # for the tests
PASSWORD = "§"
password = §
password = os.environ.get("DB") or "§"
const password = process.env.DB ?? '§';
connect(env["DB_PASSWORD"] || "§")
let secret = String::from("§");
client_secret = SecretStr("§")
const char password[] = "§";
password <- "§"
<string name="db_password">§</string>
| password | § |
INSERT INTO users (name, password) VALUES ('ada', '§');
insert into t ("id", "password", n) values (f(1, 2), '§', 'it''s'),⏎(2, crypt('§', gen_salt('bf')), 'x')
SET PASSWORD FOR ada = '§';
user,password,role⏎ada,§,admin⏎"b, c","§",guest
password,user⏎§,ada
user;password;role⏎ada;§;admin
user⇥password⏎ada⇥§
parser.add_argument("--password", default="§")
variable "db_password" {⏎  type = string⏎  default = "§"⏎}
ENV.fetch("DB_PASSWORD") { "§" }
rabbitmqctl add_user ada §
new NetworkCredential("ada", "§")
redis-cli AUTH §
http -a ada:§ example.org
masterauth §
git config --global github.password §
db_password: str = "§"
const pwd = `§`;
'password' => '§',
password := "§"
$env:DB_PASSWORD = "§"
config["password"] = "§"
connect(host="db", passwd="§", port=5432)
curl -d "{\"password\": \"§\"}" https://example.org
"{\\\"password\\\":\\\"§\\\",\\\"n\\\":1}"
{"user": "ada", "password_confirmation": "§"}
tool --db-root-password § --verbose
tool --password=§
tool -Password "§"
java -Dspring.datasource.password=§ -jar app.jar
run(["tool", "--password", "§"])
Server=db;User Id=sa;Password=§;Encrypt=true
user=ada&password=§&next=home
- name: DB_PASSWORD⏎  value: §⏎- name: PORT
{"Name": "DB_PASSWORD", "Value": "§"}
ParameterKey=DBPassword,ParameterValue=§
<add key="SmtpPassword" value="§"/>
<user><password>§</password></user>
<wsse:Password Type="text">§</wsse:Password>
<key>Password</key>⏎<string>§</string>
password: |⏎  §⏎user: ada
CREATE USER ada WITH ENCRYPTED PASSWORD '§';
create user ada identified by '§'
ALTER USER ada IDENTIFIED WITH caching_sha2_password BY '§';
define('DB_PASSWORD', '§');
client.setPassword("§");
machine example.org login ada password §
ENV ADMIN_PASSWORD §
the password is §.
curl -su ada:§ https://example.org
mysql -h db -u root -p§ shop
sshpass -p '§' ssh example.org
docker login -u ada -p § registry.example
echo '§' | docker login --password-stdin
redis-cli -h cache -a § ping
get(url, auth=("ada", "§"))
a\nJWT_SECRET=§\nb
**Password:** §
password:⏎  §⏎user: ada
run ${DB_PASSWORD:-§}
{&quot;password&quot;:&quot;§&quot;}
?q=%7B%22password%22%3A%22§%22%7D
gh secret set DB_PASSWORD --body §
htpasswd -bc users ada §
"""
WITH_A_KEY = r"""
curl -H "X-API-Key: §" https://example.org
curl -H 'Authorization: Basic §'
curl -H "Authorization: token §"
curl --header "PRIVATE-TOKEN: §"
curl -H "Cookie: session=§"
Set-Cookie: sid=§; Path=/; HttpOnly
{"Authorization": "Basic §"}
{ apiKey: '§', retries: 3 }
API_KEY = '§'
SECRET_KEY_BASE=§
MAILGUN_KEY=§
Ocp-Apim-Subscription-Key: §
api_keys = ["§", "§"]
tool --aws-secret-access-key §
aws configure set aws_session_token §
//registry.example/:_authToken=§
{"auths": {"registry.example": {"auth": "§"}}}
https://example.org/hook?token=§&page=2
headers = [("X-Api-Key", "§")]
API Key: §
TOKEN_GITHUB=§
api_keys:⏎  - §⏎  - §
curl -b "session=§" https://example.org
"""
TEXTS = [
    (frame.replace("⏎", "\n").replace("⇥", "\t"), secrets)
    for frames, secrets in ((WITH_A_PASSWORD, PASSWORDS), (WITH_A_KEY, KEYS))
    for frame in frames.strip("\n").split("\n")
]


@MASKERS
@pytest.mark.parametrize(("frame", "secrets"), TEXTS, ids=[frame for frame, _ in TEXTS])
def test_a_named_secret_is_masked_and_nothing_else(mask, frame, secrets):
    masked = frame.replace("§", "[REDACTED]")
    for secret in secrets:
        text = frame.replace("§", secret)
        assert mask(text) == masked
        assert mask(f"é\n{text}\n" + "word " * 1000).startswith(f"é\n{masked}\n")
        assert may_hold_secret(write_json({"text": text}))
    assert mask(masked) is masked


@MASKERS
@pytest.mark.parametrize(
    "shape",
    [
        ["tool", "--password", "§", "--verbose"],
        ["mysql", "-u", "root", "-p§"],
        ["curl", "-u", "ada:§"],
        [["X-Api-Key", "§"], ["Accept", "text/html"]],
        ["X-Api-Key: §"],
        {"Name": "DB_PASSWORD", "Value": "§"},
        {"env": [{"key": "API_TOKEN", "value": "§"}, {"key": "PORT", "value": "80"}]},
        {"pwd": "§", "pass": "§", "DB_PASS": "§", "password_confirmation": "§", "SECRET_KEY_BASE": "§"},
        [{"selector": "#password", "value": "§"}, {"element": "Password field", "text": "§"}],
        {"secrets": {"stripe": "§"}, "api_keys": ["§"]},
        {"properties": {"password": {"type": "string", "minLength": 8, "description": "Yours", "default": "§"}}},
    ],
    ids=json.dumps,
)
def test_a_secret_is_known_by_its_place_in_json(mask, shape):
    for secret in KEYS:
        value = json.loads(json.dumps(shape, ensure_ascii=False).replace("§", secret))
        assert mask(value) == json.loads(json.dumps(shape, ensure_ascii=False).replace("§", "[REDACTED]"))
        assert may_hold_secret(write_json(value))


@MASKERS
@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ("PGPASSWORD='§' psql", "$" + noise(12)),
        ("DB_PASSWORD=§ make", "-" + noise(12)),
        ("DB_PASSWORD=§ make", "ab;" + noise(12)),
        ("DB_PASSWORD=§", "swordfish"),
        ("password: §\n", "swordfish"),
        ("password = §\n", "correct-horse-battery"),
        ("passphrase = '§'", "correct horse battery"),
        ('{"secret": "§", "n": 1}', 'a\\"b9 é1x'),
        ("cvv: §", "737"),
        ("token=§ next", noise(5000)),
        ("git clone https://§@git.example/a.git", noise(30)),
        *(
            ("use § here", prefix + noise(34))
            for prefix in ["glpat-", "hf_", "npm_", "pypi-", "gsk_", "hvs.", "ya29.", "dop_v1_", "shpat_", "dapi"]
        ),
        ("use §.", f"SG.{noise(22)}.{noise(43)}"),
    ],
    ids=lambda text: text[:20],
)
def test_odd_values(mask, frame, secret):
    assert mask(frame.replace("§", secret)) == frame.replace("§", "[REDACTED]")


@pytest.mark.parametrize("name", ["key", "sig", "X-Amz-Signature"])
def test_a_signed_link_stays_out_of_the_log_but_can_be_followed(name):
    link = f"https://example.org/a?{name}={KEYS[1]}&v=2"
    assert mask_for_log(link) == link.replace(KEYS[1], "[REDACTED]")
    assert mask_result(link) is link


HARMLESS = r"""
password = os.environ["DB_PASSWORD"]
password = getpass.getpass("Password: ")
api_key = settings.API_KEY
const token = await getAccessToken();
apiKey: process.env.OPENAI_API_KEY,
connect(user=user, password=password)
    self.password = password
    password = candidate
INSERT INTO users (name, password) VALUES ('ada99', ?), ('bob77', :password)
password = form.get("password") or ""
token = cached or "anonymous"
secret: Uint8Array
psql --no-password mydb1
| password | string |
def login(user: str, password: str, token: Optional[str] = None):
password: string;
    password: The password to sign in with.
if password == other or token != expected:
url = "https://example.org/?password=" + word + "&a=1"
print("Password:", word, "done")
PASSWORD=$DB_PASSWORD TOKEN="${CI_JOB_TOKEN}" SECRET=$(cat /run/secrets/a) make
psql -c "ALTER USER a PASSWORD '$NEW_PASSWORD'"
password: ${{ secrets.DB_PASSWORD }}
password: "{{ vault_password }}"
headers = {"Authorization": f"Bearer {token}"}
curl -H "Authorization: Bearer $TOKEN" -H "X-Api-Key: <your key>"
API_KEY=your-api-key-here PASSWORD=changeme SECRET=xxxxxxxx TOKEN= make
password = ""
PWD=/home/ada/app OLDPWD=/srv
--- PASS: TestLogin2 (0.01s)
tool --password-file /run/a --token-ttl 3600 --password --verbose
docker run -u 1000:1000 -u app:app -p 80:80 image && mysql -u root -p shop
"cookie": "^0.7.1", "js-tokens": "^3.0.0 || ^4.0.0"
fetch(url, { credentials: "include" })
id-token: write
SECRET_ARN=arn:aws:secretsmanager:eu-west-1:123456789012:secret:db-Ab3dEf
fields = ["username", "password", "email"]
sorted(rows, key=lambda row: row.id, max_tokens=4096)
use tokenizer::Token::Number64;
reset your password today, or use --password to set it
hf_hub_download_with_retries npm_config_registry_mirror_url secret_access_key_for_user2
"""


@MASKERS
@pytest.mark.parametrize("text", HARMLESS.strip("\n").split("\n"))
def test_code_references_and_placeholders_stay(mask, text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "value",
    [
        {"nextPageToken": noise(40), "continuation_token": noise(40), "key": noise(32), "signature": noise(60)},
        {"password": "Enter your password", "secret": False, "pass": 12, "pwd": "/srv/app"},
        {"node_modules/cookie": {"version": "0.7.1", "integrity": "sha512-" + noise(86)}, "cookie": "^0.7.1"},
        {"secrets": [{"name": "prod-db-2", "id": noise(20), "created_at": "2031-01-02T03:04:05Z"}]},
        "Setting up libsecret:amd64 (0.20.5-3)\nif not password:\n    total12 = 0",
        {"required": ["password", "email"]},
        'archive.open(name, pwd="foobar")\nuser, password = "jo", "open"\nA secret value that rules can use.',
        "user, passwd = _splitpasswd(user)\n    self.passwd = password_mgr\n    auth = request.HTTPPasswordMgr()",
    ],
)
def test_a_result_keeps_what_an_agent_works_with(value):
    assert mask_result(value) is value


def test_of_two_values_that_are_assigned_together_the_password_is_masked():
    assert mask_result('user, password = "deploy", "kq81Zr7w"') == 'user, password = "deploy", "[REDACTED]"'


PIECES = ["password", "--token", "Cookie", "mysql -p", "api_keys", "é", "\ud800", *"=:'\"\\ \n\0<>[],;$-", "a1b2c3d4e5"]


@MASKERS
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), max_size=4))
def test_any_text_is_read(mask, texts):
    masked = mask(texts)
    assert len(masked) == len(texts)
    assert all(new == old or "[REDACTED]" in new for new, old in zip(masked, texts, strict=True))
    assert masked is texts or may_hold_secret(write_json(texts))


@given(st.randoms(use_true_random=False), st.sampled_from([frame for frame, _ in TEXTS]))
def test_any_generated_key_is_masked(random, frame):
    secret = noise(28, string.ascii_letters + string.digits, random.randrange(10**6))
    assert secret not in mask_for_log(frame.replace("§", secret))
