BEGIN TRANSACTION;
CREATE TABLE agent_keys (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    hint TEXT NOT NULL DEFAULT '',
    agent TEXT,
    policy_id TEXT,
    created_by TEXT NOT NULL DEFAULT '',
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
INSERT INTO "agent_keys" VALUES('key_f5a78c8a674865573bad','default','support','8bc1174aef420fb9356b97ba798d89d0c7185f30aacf20694b47a7113365344e','0d46','support-bot',NULL,'cli:ops',1798893170515492,NULL);
INSERT INTO "agent_keys" VALUES('key_da774a337baefe09af4f','default','unnamed','1c55b625c0a52864f5d64af4bf3ba9d8688bbe6fb65820624edc3253cd199dad','1e2e',NULL,NULL,'cli:ops',1798893170614843,NULL);
INSERT INTO "agent_keys" VALUES('key_54eca5de152932d257e3','default','revoked','1e1f3df2d00bdc6c7e978ffdd8a0009a48d2dec4ef71ab3baa334c042b3804e5','74aa',NULL,NULL,'ada',1798893170632611,1798893170635827);
CREATE TABLE block_times (
    workspace TEXT NOT NULL,
    block BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, block)
) WITHOUT ROWID;
CREATE TABLE credentials (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    hint TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);
INSERT INTO "credentials" VALUES('tok_a3bce1b59dacf8d4f5c4','usr_0b2d8663b80ae5c0d0df','token','first token','15b77e6c16a4014856c2823cd654693ef10c43b296e0505989f7f014d115fd0e','ff07',1798893170264988,NULL);
INSERT INTO "credentials" VALUES('tok_19a89e107271fa1002ad','usr_0b2d8663b80ae5c0d0df','link','','c9d6f3a5fad01c0cb8d914e7b1171d1016a93a9520c4900903306fbbcc105999','0d31',1798893170266777,1798979570266777);
INSERT INTO "credentials" VALUES('tok_625b23c7d607f8d28861','usr_61879139768c53927ea7','token','first token','da4f2f533d1557692fdcb3884307e27290fdbed0e72baff69520bbe936bba857','0943',1798893170403557,NULL);
INSERT INTO "credentials" VALUES('tok_f0ea3c136ebe3f69e7f9','usr_61879139768c53927ea7','link','','9c042926de3cff7d836b462f719db404244393c610975129a35851f29f37e172','7f3a',1798893170405224,1798979570405224);
CREATE TABLE discovered_tools (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    skill TEXT NOT NULL,
    schema TEXT,
    first_seen_at BIGINT NOT NULL,
    last_seen_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, name)
);
INSERT INTO "discovered_tools" VALUES('default','refund','',NULL,1798893170645098,1798893171172369);
INSERT INTO "discovered_tools" VALUES('default','drop_table','',NULL,1798893170647509,1798893171269050);
INSERT INTO "discovered_tools" VALUES('default','search','',NULL,1798893170649701,1798893171364656);
INSERT INTO "discovered_tools" VALUES('default','credit','',NULL,1798893171369517,1798893171489692);
INSERT INTO "discovered_tools" VALUES('default','summarise','',NULL,1798893171372121,1798893171620810);
INSERT INTO "discovered_tools" VALUES('default','lookup','','{"type":"object"}',1798893171710194,1798893171710194);
INSERT INTO "discovered_tools" VALUES('default','transfer','',NULL,1798893171717978,1798893172455570);
INSERT INTO "discovered_tools" VALUES('default','mcp__bank__wire','',NULL,1798893171738702,1798893171738702);
INSERT INTO "discovered_tools" VALUES('default','write_file','',NULL,1798893172018547,1798893172616156);
INSERT INTO "discovered_tools" VALUES('default','Bash','',NULL,1798893172166220,1798893172765432);
CREATE TABLE event_blocks (
    workspace TEXT NOT NULL,
    facet TEXT NOT NULL,
    value TEXT NOT NULL,
    span BIGINT NOT NULL,
    verdict TEXT NOT NULL,
    blocks BIGINT NOT NULL,
    PRIMARY KEY (workspace, facet, value, span, verdict)
) WITHOUT ROWID;
CREATE TABLE events (
    workspace TEXT NOT NULL,
    seq BIGINT NOT NULL,
    event_id TEXT NOT NULL,
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    key_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    run_id TEXT NOT NULL,
    stage TEXT NOT NULL,
    tool TEXT NOT NULL,
    verdict TEXT NOT NULL,
    would_verdict TEXT NOT NULL,
    reason TEXT NOT NULL,
    rule TEXT NOT NULL,
    notes TEXT NOT NULL,
    guard TEXT NOT NULL,
    severity TEXT NOT NULL,
    alert INTEGER NOT NULL,
    approval_id TEXT NOT NULL,
    policy_id TEXT NOT NULL,
    policy_version BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    body TEXT NOT NULL,
    arguments TEXT NOT NULL,
    context TEXT NOT NULL,
    secret_id TEXT NOT NULL,
    seal TEXT NOT NULL,
    PRIMARY KEY (workspace, seq)
);
INSERT INTO "events" VALUES('default',1,'evt_default_1',1798893170264661,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170264661,"kind":"change","workspace":"default","seq":1,"event_id":"evt_default_1","author":"cli:ops","action":"user.add","details":{"user":"ada","role":"admin"}}','','','7ca3f4132bff','e2bf5a232e64922fcceecee46a7c52edb7409b431766d1b9d87f673f5448ee88');
INSERT INTO "events" VALUES('default',2,'evt_e2bf5a232e64_2',1798893170265222,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170265222,"kind":"change","workspace":"default","seq":2,"event_id":"evt_e2bf5a232e64_2","author":"cli:ops","action":"token.add","details":{"user":"ada","id":"tok_a3bce1b59dacf8d4f5c4"}}','','','7ca3f4132bff','ef8dec0e4026329c8815a731de5252c4bf292242cd2eced016a697ba1e34000a');
INSERT INTO "events" VALUES('default',3,'evt_ef8dec0e4026_3',1798893170266864,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170266864,"kind":"change","workspace":"default","seq":3,"event_id":"evt_ef8dec0e4026_3","author":"cli:ops","action":"user.link","details":{"user":"ada"}}','','','7ca3f4132bff','80219ee95ca0936a61a3c439ebc44edf37f2c386b232ce54bebc3680c0a0d68b');
INSERT INTO "events" VALUES('default',4,'evt_80219ee95ca0_4',1798893170403260,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170403260,"kind":"change","workspace":"default","seq":4,"event_id":"evt_80219ee95ca0_4","author":"cli:ops","action":"user.add","details":{"user":"rex","role":"reviewer"}}','','','7ca3f4132bff','58a49229bc67974effba59f8b5ee8b81bf499b9faee5e4b3af41e226e579590e');
INSERT INTO "events" VALUES('default',5,'evt_58a49229bc67_5',1798893170403796,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170403796,"kind":"change","workspace":"default","seq":5,"event_id":"evt_58a49229bc67_5","author":"cli:ops","action":"token.add","details":{"user":"rex","id":"tok_625b23c7d607f8d28861"}}','','','7ca3f4132bff','e521bb493272aa40e51a82f2c51a07142c936e033d3ecaa3816039e23b9f07d3');
INSERT INTO "events" VALUES('default',6,'evt_e521bb493272_6',1798893170405303,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170405303,"kind":"change","workspace":"default","seq":6,"event_id":"evt_e521bb493272_6","author":"cli:ops","action":"user.link","details":{"user":"rex"}}','','','7ca3f4132bff','edafd66b96c5f78ad0866ddad5c292267d3f724a515d2aee9e48a5adb0377ea1');
INSERT INTO "events" VALUES('default',7,'evt_edafd66b96c5_7',1798893170427936,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170427936,"kind":"change","workspace":"default","seq":7,"event_id":"evt_edafd66b96c5_7","author":"ada","action":"policy.create","details":{"policy_id":"pol_39f05f60bf6ff3995ab4","name":"shop","version":1,"summary":"Created"}}','','','7ca3f4132bff','5001b6dea7178e0dfb4c1850b166a03794bfe3c56776de6296ad09336579f190');
INSERT INTO "events" VALUES('default',8,'evt_5001b6dea717_8',1798893170516500,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170516500,"kind":"change","workspace":"default","seq":8,"event_id":"evt_5001b6dea717_8","author":"cli:ops","action":"key.add","details":{"id":"key_f5a78c8a674865573bad","name":"support","agent":"support-bot","policy_id":null}}','','','7ca3f4132bff','db2994e915a2557982b24dde39444ab1b75e4f765bd39c982e122686ca50f044');
INSERT INTO "events" VALUES('default',9,'evt_db2994e915a2_9',1798893170615823,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170615823,"kind":"change","workspace":"default","seq":9,"event_id":"evt_db2994e915a2_9","author":"cli:ops","action":"key.add","details":{"id":"key_da774a337baefe09af4f","name":"unnamed","agent":null,"policy_id":null}}','','','7ca3f4132bff','b0f99d62db4a5179a857acf56d528e046870bf67dd65db5350bee1d43ebad8f1');
INSERT INTO "events" VALUES('default',10,'evt_b0f99d62db4a_10',1798893170632978,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170632978,"kind":"change","workspace":"default","seq":10,"event_id":"evt_b0f99d62db4a_10","author":"ada","action":"key.add","details":{"id":"key_54eca5de152932d257e3","name":"revoked","agent":null,"policy_id":null}}','','','7ca3f4132bff','12947c313a92048da96a1d985d74b591e7a8584aa2d199cdb0405e581e836ba5');
INSERT INTO "events" VALUES('default',11,'evt_12947c313a92_11',1798893170635932,'change','','','','','','','','','','','','',0,'','',0,0,'{"at":1798893170635932,"kind":"change","workspace":"default","seq":11,"event_id":"evt_12947c313a92_11","author":"ada","action":"key.revoke","details":{"id":"key_54eca5de152932d257e3","name":"revoked"}}','','','7ca3f4132bff','d2c304f7284904b8f7828d0837f3db75445c3f98f133ec0b3bb69916f4282509');
INSERT INTO "events" VALUES('default',12,'evt_d2c304f72849_12',1798893170638799,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','refund','allow','','rule `spend`: spend would be 0 cents, within the cap of 100','spend','','','',0,'','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893170638799,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"refund","verdict":"allow","reason":"rule `spend`: spend would be 0 cents, within the cap of 100","rule":"spend","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":12,"event_id":"evt_d2c304f72849_12","digest":"abc1e56d20aed6511fbbd500dd80447c"}','{"amount":300}','{"customer":"c-17"}','7ca3f4132bff','e57a3a58c05a496836df62fd2c3ca64193b0a8eb1998f4ef3d591f63bf12d0ca');
INSERT INTO "events" VALUES('default',13,'evt_e57a3a58c05a_13',1798893170647240,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','drop_table','deny','','rule `no drops` matches','no drops','','','',0,'','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893170647240,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"drop_table","verdict":"deny","reason":"rule `no drops` matches","rule":"no drops","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":13,"event_id":"evt_e57a3a58c05a_13","digest":"1c2df3012733fffea4abd27a529eeab5"}','{"name":"orders"}','{"customer":"c-17"}','7ca3f4132bff','591213dca5295190c7ff2f9bf9e69457ce7b33cf86c48b72afe084cf5619aeec');
INSERT INTO "events" VALUES('default',14,'evt_591213dca529_14',1798893170649014,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','search','sanitize','','rule `mask mail` matches','mask mail','','','',0,'','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893170649014,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"search","verdict":"sanitize","reason":"rule `mask mail` matches","rule":"mask mail","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":14,"event_id":"evt_591213dca529_14","masked":true,"digest":"84f2131975071506bdc92ed612770c5f"}','{"q":"[redacted:email]"}','{"customer":"c-17"}','7ca3f4132bff','d228e995b958eb773d6f6b4052927ada2ab9a87fbd76639cd56a5c3fb4cf1ca9');
INSERT INTO "events" VALUES('default',15,'evt_d228e995b958_15',1798893170756835,'decision','local','policy-script','library-run','mcp','refund','allow','','rule `spend`: spend would be 0 cents, within the cap of 100','spend','','','',0,'','/srv/app/policy.yaml',0,0,'{"at":1798893170756835,"kind":"decision","key_id":"local","agent":"policy-script","run_id":"library-run","stage":"mcp","tool":"refund","verdict":"allow","reason":"rule `spend`: spend would be 0 cents, within the cap of 100","rule":"spend","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":15,"event_id":"evt_d228e995b958_15","digest":"abc1e56d20aed6511fbbd500dd80447c"}','{"amount":300}','{"customer":"c-17"}','7ca3f4132bff','c6c71e8bb96ed5604cd103dae7a08692d756afcec66afc1399d257fc2b75e81b');
INSERT INTO "events" VALUES('default',16,'evt_c6c71e8bb96e_16',1798893170893317,'decision','local','policy-script','library-run','mcp','drop_table','deny','','rule `no drops` matches','no drops','','','',0,'','/srv/app/policy.yaml',0,0,'{"at":1798893170893317,"kind":"decision","key_id":"local","agent":"policy-script","run_id":"library-run","stage":"mcp","tool":"drop_table","verdict":"deny","reason":"rule `no drops` matches","rule":"no drops","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":16,"event_id":"evt_c6c71e8bb96e_16","digest":"1c2df3012733fffea4abd27a529eeab5"}','{"name":"orders"}','{"customer":"c-17"}','7ca3f4132bff','1b354a77d68b4de95c5b37aedbb679243bf7ca5c76ddebc87f9243249d2f2a4b');
INSERT INTO "events" VALUES('default',17,'evt_1b354a77d68b_17',1798893171029610,'decision','local','policy-script','library-run','mcp','search','sanitize','','rule `mask mail` matches','mask mail','','','',0,'','/srv/app/policy.yaml',0,0,'{"at":1798893171029610,"kind":"decision","key_id":"local","agent":"policy-script","run_id":"library-run","stage":"mcp","tool":"search","verdict":"sanitize","reason":"rule `mask mail` matches","rule":"mask mail","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":17,"event_id":"evt_1b354a77d68b_17","masked":true,"digest":"84f2131975071506bdc92ed612770c5f"}','{"q":"[redacted:email]"}','{"customer":"c-17"}','7ca3f4132bff','fd27b477e522aabeacfdd204f6d50fe69416a96f7ab7a9b07b2c660dc4263fcf');
INSERT INTO "events" VALUES('default',18,'evt_fd27b477e522_18',1798893171166015,'decision','local','claude-code','hook-run','mcp','refund','allow','','rule `spend`: spend would be 0 cents, within the cap of 100','spend','','','',0,'','/srv/app/policy.yaml',0,0,'{"at":1798893171166015,"kind":"decision","key_id":"local","agent":"claude-code","run_id":"hook-run","stage":"mcp","tool":"refund","verdict":"allow","reason":"rule `spend`: spend would be 0 cents, within the cap of 100","rule":"spend","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":18,"event_id":"evt_fd27b477e522_18","digest":"0c50516d2cd62042e189833058d4a109"}','{"amount":300}','{"cwd":"/srv/app","root":"/srv/app","home":"/home/dev"}','7ca3f4132bff','1a54d8cb6a3e4d51567bbc4ebead036f1d3d76044a5c0a44d5ae3905c429b132');
INSERT INTO "events" VALUES('default',19,'evt_1a54d8cb6a3e_19',1798893171262796,'decision','local','claude-code','hook-run','mcp','drop_table','deny','','rule `no drops` matches','no drops','','','',0,'','/srv/app/policy.yaml',0,0,'{"at":1798893171262796,"kind":"decision","key_id":"local","agent":"claude-code","run_id":"hook-run","stage":"mcp","tool":"drop_table","verdict":"deny","reason":"rule `no drops` matches","rule":"no drops","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":19,"event_id":"evt_1a54d8cb6a3e_19","digest":"c968519cb07e347a334e687eb888169d"}','{"name":"orders"}','{"cwd":"/srv/app","root":"/srv/app","home":"/home/dev"}','7ca3f4132bff','40e58908312e14d27bd6f9740212168c8891814bbec9001c5d3f78f21243ab6a');
INSERT INTO "events" VALUES('default',20,'evt_40e58908312e_20',1798893171358056,'decision','local','claude-code','hook-run','mcp','search','sanitize','','rule `mask mail` matches','mask mail','','','',0,'','/srv/app/policy.yaml',0,0,'{"at":1798893171358056,"kind":"decision","key_id":"local","agent":"claude-code","run_id":"hook-run","stage":"mcp","tool":"search","verdict":"sanitize","reason":"rule `mask mail` matches","rule":"mask mail","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":20,"event_id":"evt_40e58908312e_20","masked":true,"digest":"511dae7f64e3e28ebfa2dd3e2e6819d1"}','{"q":"[redacted:email]"}','{"cwd":"/srv/app","root":"/srv/app","home":"/home/dev"}','7ca3f4132bff','3666401cb956bf5dd2cfc4b7e09973b954e9d4c6a7bd115d9c5cb023158c327e');
INSERT INTO "events" VALUES('default',21,'evt_3666401cb956_21',1798893171368987,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','credit','allow','','rule `spend`: spend would be 0 cents, within the cap of 100','spend','','','',0,'','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893171368987,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"credit","verdict":"allow","reason":"rule `spend`: spend would be 0 cents, within the cap of 100","rule":"spend","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":21,"event_id":"evt_3666401cb956_21","digest":"abc1e56d20aed6511fbbd500dd80447c"}','{"amount":300}','{"customer":"c-17"}','7ca3f4132bff','93e32ca03c5bddcfe88f1bd17c9e84520d83e00eb26f393876e63649d68607f7');
INSERT INTO "events" VALUES('default',22,'evt_93e32ca03c5b_22',1798893171371900,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','summarise','allow','','rule `spend`: spend would be 60 cents, within the cap of 100','spend','','','',0,'','pol_39f05f60bf6ff3995ab4',1,60000000,'{"at":1798893171371900,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"summarise","verdict":"allow","reason":"rule `spend`: spend would be 60 cents, within the cap of 100","rule":"spend","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"cost":60000000,"workspace":"default","seq":22,"event_id":"evt_93e32ca03c5b_22","digest":"b68c78d9f8f5727d1162e8165e98268d"}','{}','{"customer":"c-17"}','7ca3f4132bff','0bb617104c256a5d3244a1d49a1bc8d80d48e1cc4db213941d86fe53ec6ab949');
INSERT INTO "events" VALUES('default',23,'evt_0bb617104c25_23',1798893171483450,'decision','local','policy-script','library-run','mcp','credit','deny','','rule `credit budget` matches (the total of `arguments.amount` would be over 500)','credit budget','','','',0,'','/srv/app/policy.yaml',0,0,'{"at":1798893171483450,"kind":"decision","key_id":"local","agent":"policy-script","run_id":"library-run","stage":"mcp","tool":"credit","verdict":"deny","reason":"rule `credit budget` matches (the total of `arguments.amount` would be over 500)","rule":"credit budget","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":23,"event_id":"evt_0bb617104c25_23","digest":"abc1e56d20aed6511fbbd500dd80447c"}','{"amount":300}','{"customer":"c-17"}','7ca3f4132bff','129ba3906ba7d0bceb57df99f52bc7fb93d9439b0cb78a1dff5455abbb50b218');
INSERT INTO "events" VALUES('default',24,'evt_129ba3906ba7_24',1798893171618974,'decision','local','policy-script','library-run','mcp','summarise','allow','','rule `spend`: spend would be 60 cents, within the cap of 100','spend','','','',0,'','/srv/app/policy.yaml',0,60000000,'{"at":1798893171618974,"kind":"decision","key_id":"local","agent":"policy-script","run_id":"library-run","stage":"mcp","tool":"summarise","verdict":"allow","reason":"rule `spend`: spend would be 60 cents, within the cap of 100","rule":"spend","policy_id":"/srv/app/policy.yaml","cost":60000000,"workspace":"default","seq":24,"event_id":"evt_129ba3906ba7_24","digest":"b68c78d9f8f5727d1162e8165e98268d"}','{}','{"customer":"c-17"}','7ca3f4132bff','00897ffbdd876e4b9fcfd98c21b7923003bc57c8c8700652aa5a08ee55765309');
INSERT INTO "events" VALUES('default',25,'evt_00897ffbdd87_25',1798893171709648,'decision','key_da774a337baefe09af4f','','relay-run','inbound','','allow','','rule `spend`: spend would be 0.003705 cents, within the cap of 100','spend','','','',0,'','pol_39f05f60bf6ff3995ab4',1,3705,'{"at":1798893171709648,"kind":"decision","key_id":"key_da774a337baefe09af4f","run_id":"relay-run","stage":"inbound","verdict":"allow","reason":"rule `spend`: spend would be 0.003705 cents, within the cap of 100","rule":"spend","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"cost":3705,"workspace":"default","seq":25,"event_id":"evt_00897ffbdd87_25","digest":"07a90d8313ac3045c4ecb27cdaffc357"}','{"tools":["lookup"]}','','7ca3f4132bff','be5f84cabed88b9b3f5260b2f98eabbf8e4bc93c340977197bdec9d29881158f');
INSERT INTO "events" VALUES('default',26,'evt_be5f84cabed8_26',1798893171714557,'spend','key_da774a337baefe09af4f','','relay-run','','','','','','','','','',0,'','',0,11295,'{"at":1798893171714557,"kind":"spend","key_id":"key_da774a337baefe09af4f","run_id":"relay-run","cost":11295,"workspace":"default","seq":26,"event_id":"evt_be5f84cabed8_26","details":{"model":"gpt-4o","input_tokens":20,"output_tokens":10,"estimated":false,"request_event_id":"evt_00897ffbdd87_25"}}','','','7ca3f4132bff','706197087070db6e724e2df9a15081b7cb8d5b3edc87a91da1b66f97d30eeac4');
INSERT INTO "events" VALUES('default',27,'evt_706197087070_27',1798893171714815,'decision','key_da774a337baefe09af4f','','relay-run','response','lookup','audit','','no rule matches, and the default verdict is audit','','','','',0,'','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893171714815,"kind":"decision","key_id":"key_da774a337baefe09af4f","run_id":"relay-run","stage":"response","tool":"lookup","verdict":"audit","reason":"no rule matches, and the default verdict is audit","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":27,"event_id":"evt_706197087070_27","digest":"a04b2ff1491f6d337c2b212f7f0df0bc"}','{"order":"A1"}','','7ca3f4132bff','804396e0e25487563a09c7516c93912f5762901a00b2b2f78a501e55ec1fc1f4');
INSERT INTO "events" VALUES('default',28,'evt_804396e0e254_28',1798893171717511,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','pending_approval','','rule `transfers` matches','transfers','','','',0,'apr_617ab3b7ab0e084fe57e','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893171717511,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"transfer","verdict":"pending_approval","reason":"rule `transfers` matches","rule":"transfers","approval_id":"apr_617ab3b7ab0e084fe57e","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":28,"event_id":"evt_804396e0e254_28","digest":"1e4509dbe222f16bfbbc2e0e2b963c9b"}','{"to":"approved","amount":600}','{"customer":"c-17"}','7ca3f4132bff','2bbfa0ebf8cc10f58e3f69613866e74220328cf53ac7abacdad9ac0c575d9545');
INSERT INTO "events" VALUES('default',29,'evt_2bbfa0ebf8cc_29',1798893171735911,'hold','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','','','checked','transfers','','','',0,'apr_617ab3b7ab0e084fe57e','',0,0,'{"at":1798893171735911,"kind":"hold","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"transfer","reason":"checked","rule":"transfers","approval_id":"apr_617ab3b7ab0e084fe57e","workspace":"default","seq":29,"event_id":"evt_2bbfa0ebf8cc_29","author":"ada","action":"hold.approved"}','','','7ca3f4132bff','9ead8118b88a9dc10233df1d85496d78b10b29a163545be2dbd9d2e213a9d7bc');
INSERT INTO "events" VALUES('default',30,'evt_9ead8118b88a_30',1798893171738408,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','mcp__bank__wire','pending_approval','','rule `transfers` matches','transfers','','','',0,'apr_060a59eca704467125cd','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893171738408,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"mcp__bank__wire","verdict":"pending_approval","reason":"rule `transfers` matches","rule":"transfers","approval_id":"apr_060a59eca704467125cd","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":30,"event_id":"evt_9ead8118b88a_30","digest":"1e4509dbe222f16bfbbc2e0e2b963c9b"}','{"to":"approved","amount":600}','{"customer":"c-17"}','7ca3f4132bff','4b5f630f81867c471b744399009c87b50857237c0fe9d8f64e410ae5ac900730');
INSERT INTO "events" VALUES('default',31,'evt_4b5f630f8186_31',1798893171744491,'hold','key_f5a78c8a674865573bad','support-bot','api-run','mcp','mcp__bank__wire','','','checked','transfers','','','',0,'apr_060a59eca704467125cd','',0,0,'{"at":1798893171744491,"kind":"hold","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"mcp__bank__wire","reason":"checked","rule":"transfers","approval_id":"apr_060a59eca704467125cd","workspace":"default","seq":31,"event_id":"evt_4b5f630f8186_31","author":"ada","action":"hold.approved"}','','','7ca3f4132bff','20c885ee87d26f9c71758b5a9d48681854eac8b7130b3ef4c70bd7d3efeafe81');
INSERT INTO "events" VALUES('default',32,'evt_20c885ee87d2_32',1798893171856963,'decision','local','policy-script','library-run','mcp','transfer','pending_approval','','rule `transfers` matches','transfers','','','',0,'apr_227e60cfccea781a3840','/srv/app/policy.yaml',0,0,'{"at":1798893171856963,"kind":"decision","key_id":"local","agent":"policy-script","run_id":"library-run","stage":"mcp","tool":"transfer","verdict":"pending_approval","reason":"rule `transfers` matches","rule":"transfers","approval_id":"apr_227e60cfccea781a3840","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":32,"event_id":"evt_20c885ee87d2_32","digest":"1e4509dbe222f16bfbbc2e0e2b963c9b"}','{"to":"approved","amount":600}','{"customer":"c-17"}','7ca3f4132bff','e8e28cdbeb1f6fd6d5322fd1d976f731cdf6ac914dbbd465238bfba237e89fcf');
INSERT INTO "events" VALUES('default',33,'evt_e8e28cdbeb1f_33',1798893171900448,'hold','local','policy-script','library-run','mcp','transfer','','','checked','transfers','','','',0,'apr_227e60cfccea781a3840','',0,0,'{"at":1798893171900448,"kind":"hold","key_id":"local","agent":"policy-script","run_id":"library-run","stage":"mcp","tool":"transfer","reason":"checked","rule":"transfers","approval_id":"apr_227e60cfccea781a3840","workspace":"default","seq":33,"event_id":"evt_e8e28cdbeb1f_33","author":"ada","action":"hold.approved"}','','','7ca3f4132bff','630649609f92b1695cba069c167319ead324a159725eb3df7b5aafbd3e36d8f3');
INSERT INTO "events" VALUES('default',34,'evt_630649609f92_34',1798893172012706,'decision','local','paths-script','library-run','mcp','write_file','pending_approval','','rule `live settings` matches','live settings','','','',0,'apr_339f88cd771ad9ef75c3','/srv/app/paths.yaml',0,0,'{"at":1798893172012706,"kind":"decision","key_id":"local","agent":"paths-script","run_id":"library-run","stage":"mcp","tool":"write_file","verdict":"pending_approval","reason":"rule `live settings` matches","rule":"live settings","approval_id":"apr_339f88cd771ad9ef75c3","policy_id":"/srv/app/paths.yaml","workspace":"default","seq":34,"event_id":"evt_630649609f92_34","digest":"a96224b1b157591e37768da36200d575"}','{"path":"srv/app/live/approved"}','{"cwd":"/","home":"/home/dev","customer":"c-17"}','7ca3f4132bff','7e944c83e4999d6b52750947302c50260b2260f1d8faa0b4be05aa33a3a5fbc7');
INSERT INTO "events" VALUES('default',35,'evt_7e944c83e499_35',1798893172058713,'hold','local','paths-script','library-run','mcp','write_file','','','checked','live settings','','','',0,'apr_339f88cd771ad9ef75c3','',0,0,'{"at":1798893172058713,"kind":"hold","key_id":"local","agent":"paths-script","run_id":"library-run","stage":"mcp","tool":"write_file","reason":"checked","rule":"live settings","approval_id":"apr_339f88cd771ad9ef75c3","workspace":"default","seq":35,"event_id":"evt_7e944c83e499_35","author":"ada","action":"hold.approved"}','','','7ca3f4132bff','19da0371fac5274502ab48a625bdda7de20b9c13785e3857aa88bcbe28b258d6');
INSERT INTO "events" VALUES('default',36,'evt_19da0371fac5_36',1798893172158748,'decision','local','claude-code','hook-run','mcp','Bash','pending_approval','','rule `releases` matches','releases','','','',0,'apr_33b47c3b24597a681d8e','/srv/app/policy.yaml',0,0,'{"at":1798893172158748,"kind":"decision","key_id":"local","agent":"claude-code","run_id":"hook-run","stage":"mcp","tool":"Bash","verdict":"pending_approval","reason":"rule `releases` matches","rule":"releases","approval_id":"apr_33b47c3b24597a681d8e","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":36,"event_id":"evt_19da0371fac5_36","digest":"57b8ed4dba285f639ec4cd5e61a2e349"}','{"command":"make release NAME=approved"}','{"cwd":"/srv/app","root":"/srv/app","home":"/home/dev"}','7ca3f4132bff','039f7889c966fbf52b62063ffd872e73f3d254d17bb04ef2129e40b7a8d669dd');
INSERT INTO "events" VALUES('default',37,'evt_039f7889c966_37',1798893172185975,'hold','local','claude-code','hook-run','mcp','Bash','','','checked','releases','','','',0,'apr_33b47c3b24597a681d8e','',0,0,'{"at":1798893172185975,"kind":"hold","key_id":"local","agent":"claude-code","run_id":"hook-run","stage":"mcp","tool":"Bash","reason":"checked","rule":"releases","approval_id":"apr_33b47c3b24597a681d8e","workspace":"default","seq":37,"event_id":"evt_039f7889c966_37","author":"ada","action":"hold.approved"}','','','7ca3f4132bff','1f45b1d1dde89ada95a99d4e6adf8e8f2f3b6f29ebb06a11e380e7361aa3fac0');
INSERT INTO "events" VALUES('default',38,'evt_1f45b1d1dde8_38',1798893172302365,'decision','key_f5a78c8a674865573bad','support-bot','hook-run','mcp','Bash','pending_approval','','rule `releases` matches','releases','','','',0,'apr_fbd2de0424af5b7d8182','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893172302365,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"hook-run","stage":"mcp","tool":"Bash","verdict":"pending_approval","reason":"rule `releases` matches","rule":"releases","approval_id":"apr_fbd2de0424af5b7d8182","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":38,"event_id":"evt_1f45b1d1dde8_38","digest":"57b8ed4dba285f639ec4cd5e61a2e349"}','{"command":"make release NAME=approved"}','{"cwd":"/srv/app","root":"/srv/app","home":"/home/dev"}','7ca3f4132bff','29bb8726fce6dcd7d241b392e150c40a12b8bdc6ded2c822ed9ee9838b915e05');
INSERT INTO "events" VALUES('default',39,'evt_29bb8726fce6_39',1798893172323174,'hold','key_f5a78c8a674865573bad','support-bot','hook-run','mcp','Bash','','','checked','releases','','','',0,'apr_fbd2de0424af5b7d8182','',0,0,'{"at":1798893172323174,"kind":"hold","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"hook-run","stage":"mcp","tool":"Bash","reason":"checked","rule":"releases","approval_id":"apr_fbd2de0424af5b7d8182","workspace":"default","seq":39,"event_id":"evt_29bb8726fce6_39","author":"ada","action":"hold.approved"}','','','7ca3f4132bff','c6fb6587ea3fde1cf0b34edc7d8c0b2e7e574713069494b4ce20d9e040f19717');
INSERT INTO "events" VALUES('default',40,'evt_c6fb6587ea3f_40',1798893172325333,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','pending_approval','','rule `transfers` matches','transfers','','','',0,'apr_9d4a7a3c38987c73a8f0','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893172325333,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"transfer","verdict":"pending_approval","reason":"rule `transfers` matches","rule":"transfers","approval_id":"apr_9d4a7a3c38987c73a8f0","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":40,"event_id":"evt_c6fb6587ea3f_40","digest":"209d4a83db748b5c9a5e9a24a7ec596b"}','{"to":"pending","amount":600}','{"customer":"c-17"}','7ca3f4132bff','f0e8cb51da9780a273c645809492bc25aea3900172105cb336d6c4b5425c5c48');
INSERT INTO "events" VALUES('default',41,'evt_f0e8cb51da97_41',1798893172330592,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','mcp__bank__wire','pending_approval','','rule `transfers` matches','transfers','','','',0,'apr_7d231f3b3a450b614391','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893172330592,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"mcp__bank__wire","verdict":"pending_approval","reason":"rule `transfers` matches","rule":"transfers","approval_id":"apr_7d231f3b3a450b614391","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":41,"event_id":"evt_f0e8cb51da97_41","digest":"209d4a83db748b5c9a5e9a24a7ec596b"}','{"to":"pending","amount":600}','{"customer":"c-17"}','7ca3f4132bff','dc56507d35f04eb729c6b93a84c80087d000a1b15b62ba892086c50b9b3147aa');
INSERT INTO "events" VALUES('default',42,'evt_dc56507d35f0_42',1798893172448937,'decision','local','policy-script','library-run','mcp','transfer','pending_approval','','rule `transfers` matches','transfers','','','',0,'apr_fec63da181a87087e487','/srv/app/policy.yaml',0,0,'{"at":1798893172448937,"kind":"decision","key_id":"local","agent":"policy-script","run_id":"library-run","stage":"mcp","tool":"transfer","verdict":"pending_approval","reason":"rule `transfers` matches","rule":"transfers","approval_id":"apr_fec63da181a87087e487","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":42,"event_id":"evt_dc56507d35f0_42","digest":"209d4a83db748b5c9a5e9a24a7ec596b"}','{"to":"pending","amount":600}','{"customer":"c-17"}','7ca3f4132bff','e207fe1f1fadf67d064d6b31b26a94f9495d17d0c11f861a4d9035d305a2449b');
INSERT INTO "events" VALUES('default',43,'evt_e207fe1f1fad_43',1798893172609690,'decision','local','paths-script','library-run','mcp','write_file','pending_approval','','rule `live settings` matches','live settings','','','',0,'apr_69e3b927fdba23b4de7b','/srv/app/paths.yaml',0,0,'{"at":1798893172609690,"kind":"decision","key_id":"local","agent":"paths-script","run_id":"library-run","stage":"mcp","tool":"write_file","verdict":"pending_approval","reason":"rule `live settings` matches","rule":"live settings","approval_id":"apr_69e3b927fdba23b4de7b","policy_id":"/srv/app/paths.yaml","workspace":"default","seq":43,"event_id":"evt_e207fe1f1fad_43","digest":"9ee4d85b270b6e6967d01e9d2d760ada"}','{"path":"srv/app/live/pending"}','{"cwd":"/","home":"/home/dev","customer":"c-17"}','7ca3f4132bff','1132508aa8159b4271728a9b6a10af224a3123a98b4cd432ee524d27b72e8e14');
INSERT INTO "events" VALUES('default',44,'evt_1132508aa815_44',1798893172758244,'decision','local','claude-code','hook-run','mcp','Bash','pending_approval','','rule `releases` matches','releases','','','',0,'apr_4607ba3acb6beb6c4bb8','/srv/app/policy.yaml',0,0,'{"at":1798893172758244,"kind":"decision","key_id":"local","agent":"claude-code","run_id":"hook-run","stage":"mcp","tool":"Bash","verdict":"pending_approval","reason":"rule `releases` matches","rule":"releases","approval_id":"apr_4607ba3acb6beb6c4bb8","policy_id":"/srv/app/policy.yaml","workspace":"default","seq":44,"event_id":"evt_1132508aa815_44","digest":"6bd85ca32273e06d3ac01282e7cd26cd"}','{"command":"make release NAME=pending"}','{"cwd":"/srv/app","root":"/srv/app","home":"/home/dev"}','7ca3f4132bff','fe9db2e7d36cae15a36b336e5cb3feaf9c4fd6693e484de577380100b85a4b3c');
INSERT INTO "events" VALUES('default',45,'evt_fe9db2e7d36c_45',1798893172891125,'decision','key_f5a78c8a674865573bad','support-bot','hook-run','mcp','Bash','pending_approval','','rule `releases` matches','releases','','','',0,'apr_1b190b53471e4992371d','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893172891125,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"hook-run","stage":"mcp","tool":"Bash","verdict":"pending_approval","reason":"rule `releases` matches","rule":"releases","approval_id":"apr_1b190b53471e4992371d","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":45,"event_id":"evt_fe9db2e7d36c_45","digest":"6bd85ca32273e06d3ac01282e7cd26cd"}','{"command":"make release NAME=pending"}','{"cwd":"/srv/app","root":"/srv/app","home":"/home/dev"}','7ca3f4132bff','d76dff235d435bd1b7c0b115f3f280d242ded351d07cce68fd6d25eca3107ba7');
INSERT INTO "events" VALUES('default',46,'evt_d76dff235d43_46',1798893172900485,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','pending_approval','','rule `transfers` matches','transfers','','','',0,'apr_3a07ef1602ab3f5cbf3f','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893172900485,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"transfer","verdict":"pending_approval","reason":"rule `transfers` matches","rule":"transfers","approval_id":"apr_3a07ef1602ab3f5cbf3f","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":46,"event_id":"evt_d76dff235d43_46","digest":"9633546400d27256dac759fa2c43b8a2"}','{"to":"rejected","amount":600}','{"customer":"c-17"}','7ca3f4132bff','935bbe05bf7e5b9fb8b40a164478fab88a23b662cbce734a206150e71c7a625b');
INSERT INTO "events" VALUES('default',47,'evt_935bbe05bf7e_47',1798893172907177,'hold','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','','','checked','transfers','','','',0,'apr_3a07ef1602ab3f5cbf3f','',0,0,'{"at":1798893172907177,"kind":"hold","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"transfer","reason":"checked","rule":"transfers","approval_id":"apr_3a07ef1602ab3f5cbf3f","workspace":"default","seq":47,"event_id":"evt_935bbe05bf7e_47","author":"ada","action":"hold.rejected"}','','','7ca3f4132bff','cea9c43a5542806e86d4913ea4954f9bfafde1b2cf50928f71f2d0ba4a6bc692');
INSERT INTO "events" VALUES('default',48,'evt_cea9c43a5542_48',1798893172909198,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','pending_approval','','rule `transfers` matches','transfers','','','',0,'apr_b824a3cd7c253d260c57','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893172909198,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"transfer","verdict":"pending_approval","reason":"rule `transfers` matches","rule":"transfers","approval_id":"apr_b824a3cd7c253d260c57","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":48,"event_id":"evt_cea9c43a5542_48","digest":"4b618160f16f31c96e5356f5a81a657e"}','{"to":"used","amount":600}','{"customer":"c-17"}','7ca3f4132bff','6485e6d28eb1b439fe9e78817fe06c03412414be836986bb5ddc02d20db46b70');
INSERT INTO "events" VALUES('default',49,'evt_6485e6d28eb1_49',1798893172915386,'hold','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','','','checked','transfers','','','',0,'apr_b824a3cd7c253d260c57','',0,0,'{"at":1798893172915386,"kind":"hold","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"transfer","reason":"checked","rule":"transfers","approval_id":"apr_b824a3cd7c253d260c57","workspace":"default","seq":49,"event_id":"evt_6485e6d28eb1_49","author":"ada","action":"hold.approved"}','','','7ca3f4132bff','dcd02b9fd5b52957bad4613d2cceaa2fb7df0930c871820a18f590bc634b21bf');
INSERT INTO "events" VALUES('default',50,'evt_dcd02b9fd5b5_50',1798893172917461,'decision','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','allow','','approved by ada: rule `transfers` matches','transfers','','','',0,'apr_b824a3cd7c253d260c57','pol_39f05f60bf6ff3995ab4',1,0,'{"at":1798893172917461,"kind":"decision","key_id":"key_f5a78c8a674865573bad","agent":"support-bot","run_id":"api-run","stage":"mcp","tool":"transfer","verdict":"allow","reason":"approved by ada: rule `transfers` matches","rule":"transfers","approval_id":"apr_b824a3cd7c253d260c57","policy_id":"pol_39f05f60bf6ff3995ab4","policy_version":1,"workspace":"default","seq":50,"event_id":"evt_dcd02b9fd5b5_50","author":"ada","digest":"4b618160f16f31c96e5356f5a81a657e"}','{"to":"used","amount":600}','{"customer":"c-17"}','7ca3f4132bff','dd4c86eb9ec0a51bc044da0c4e0b79520ecd510926389b8c4d01c259e5ec485d');
CREATE TABLE held_replies (
    id TEXT PRIMARY KEY,
    key_id TEXT NOT NULL,
    request TEXT NOT NULL,
    approval_id TEXT NOT NULL,
    content_type TEXT NOT NULL,
    reply_encrypted TEXT NOT NULL,
    hide_usage INTEGER NOT NULL,
    erase_at BIGINT NOT NULL
);
CREATE TABLE history (
    series TEXT NOT NULL,
    ordinal BIGINT NOT NULL,
    position BIGINT NOT NULL,
    at BIGINT NOT NULL,
    amount TEXT NOT NULL,
    running TEXT NOT NULL,
    windowed INTEGER NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (series, ordinal)
) WITHOUT ROWID;
INSERT INTO "history" VALUES('0eacba4626effa16da1b7793276af48e',1,24,1798893171620810,'60000000','60000000',0,1806669171620810);
INSERT INTO "history" VALUES('25a692ea8c57e32409ecc9b7aace5b85',1,18,1798893171172369,'300000000000000000000','300000000000000000000',0,1806669171172369);
INSERT INTO "history" VALUES('2b4ffd9213503fa4e087388b530c2ec7',1,22,1798893171372121,'60000000','60000000',0,1806669171372121);
INSERT INTO "history" VALUES('36e531d255d1131bd71507a2c335b138',1,15,1798893170762870,'300000000000000000000','300000000000000000000',0,1806669170762870);
INSERT INTO "history" VALUES('39037331e5edd5d20df19fdbab819d5e',1,12,1798893170645098,'300000000000000000000','300000000000000000000',0,1806669170645098);
INSERT INTO "history" VALUES('47b8938b1daaa0d60fe9666141a775e6',1,25,1798893171710194,'3705','3705',0,1806669171710194);
INSERT INTO "history" VALUES('47b8938b1daaa0d60fe9666141a775e6',2,26,1798893171715061,'11295','15000',0,1806669171715061);
INSERT INTO "history" VALUES('4cafa98e4b64001a81e45fafdf4674a8',1,18,1798893171172369,'300000000000000000000','300000000000000000000',0,1806669171172369);
INSERT INTO "history" VALUES('55a0a3cc295c40d4447134ae7284cb4c',1,21,1798893171369517,'300000000000000000000','300000000000000000000',1,1799584371369517);
INSERT INTO "history" VALUES('74816af193fe5a5222cf895478c43631',1,15,1798893170762870,'300000000000000000000','300000000000000000000',0,1806669170762870);
INSERT INTO "history" VALUES('91850ccbfd404caf4a3dd0503e0d7f4c',1,21,1798893171369517,'300000000000000000000','300000000000000000000',1,1799584371369517);
INSERT INTO "history" VALUES('b49e2d52cc39ee989c4b5397f95c5a98',1,12,1798893170645098,'300000000000000000000','300000000000000000000',0,1806669170645098);
CREATE TABLE holds (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    binding TEXT UNIQUE,
    state TEXT NOT NULL,
    key_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    run_id TEXT NOT NULL,
    stage TEXT NOT NULL,
    tool TEXT NOT NULL,
    reason TEXT NOT NULL,
    rule TEXT NOT NULL,
    notes TEXT NOT NULL,
    guard TEXT NOT NULL,
    severity TEXT NOT NULL,
    event_id TEXT NOT NULL,
    call_encrypted TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    reviewer TEXT NOT NULL DEFAULT '',
    note TEXT NOT NULL DEFAULT '',
    decided_at BIGINT
);
INSERT INTO "holds" VALUES('apr_617ab3b7ab0e084fe57e','default','f13f04c25de78e264f5908e05de1bd24','approved','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','rule `transfers` matches','transfers','','','','evt_804396e0e254_28','7ca3f4132bff:hold:dBuPHb8UNTyF0RXBgX+uOX3sBvH65qYaREf2eLxj98gfWUSY7W55IKa8MgWvDgdpB1FNJTQGMLYX16tcDk0wydEZtd2SCRhC9MVsWCkHnIo=',1798893171717511,1798896771717978,'ada','checked',1798893171735911);
INSERT INTO "holds" VALUES('apr_060a59eca704467125cd','default','3b55cf28d3a28b5c20d42fddeae4f22c','approved','key_f5a78c8a674865573bad','support-bot','api-run','mcp','mcp__bank__wire','rule `transfers` matches','transfers','','','','evt_9ead8118b88a_30','7ca3f4132bff:hold:x/C5NskMLgwDe8Ruv/qLk2Y/PrLhSgs1yzcQvusSYl9hesq7J9H89vMJeAKnxcpBnvhmc8I4g+wJ6073LS1yied9fQMMZg0X2a+xBPkFmrw=',1798893171738408,1798896771738702,'ada','checked',1798893171744491);
INSERT INTO "holds" VALUES('apr_227e60cfccea781a3840','default','465c7704b8aa307b0d0decd375c0ff77','approved','local','policy-script','library-run','mcp','transfer','rule `transfers` matches','transfers','','','','evt_20c885ee87d2_32','7ca3f4132bff:hold:VpHoWWvptGhjd3Q73OTAwDn+rzuKEkK0JbLdTWqzgVMGw2H+bOvPkElZpBfFVzxCubQhgieblMqNwFuJAs89RbZXZpm4u6KLZXUw0MeWd7w=',1798893171856963,1798896771863271,'ada','checked',1798893171900448);
INSERT INTO "holds" VALUES('apr_339f88cd771ad9ef75c3','default','f2aa9ffa9446fabbbcef4d06d43855ff','approved','local','paths-script','library-run','mcp','write_file','rule `live settings` matches','live settings','','','','evt_630649609f92_34','7ca3f4132bff:hold:05e9f+RQYIDSvK9XY+btVjy3wW4CiCkRyjt+StOoQNWLg04XHsuZVASe4xWPCx6j093jrAYTBoSK9Logx1M/2Aie+Pd/XK6wite4ZhWs8pIICuNUWOXwRuDChuzLPVb5M8FeS4JIUgLRe/SfEMFe',1798893172012706,1798896772018547,'ada','checked',1798893172058713);
INSERT INTO "holds" VALUES('apr_33b47c3b24597a681d8e','default','d583ea7b03e31e8913048a4ee571c8f6','approved','local','claude-code','hook-run','mcp','Bash','rule `releases` matches','releases','','','','evt_19da0371fac5_36','7ca3f4132bff:hold:9LLeLKTz56aLHVX89Pi2MzNQJfIvu+oYWr/22TrMtQU0P90+nnVEFC8evWm6IewNVuYWHlgI83Fwp0ocP08nWJsrwO9yGEQGEXMiJ03EsTrMczv5xfLPZLO/rYTqIwO7QxrdDkZDwPzrLPRXJ8VROCC0SOBuXVXNsbgoVExL',1798893172158748,1798896772166220,'ada','checked',1798893172185975);
INSERT INTO "holds" VALUES('apr_fbd2de0424af5b7d8182','default','e71cb2d17e5410fba6507da31f2892b3','approved','key_f5a78c8a674865573bad','support-bot','hook-run','mcp','Bash','rule `releases` matches','releases','','','','evt_1f45b1d1dde8_38','7ca3f4132bff:hold:fPLu/I7sCiyW/TJ4YE1XR797pdD6abXtSpGmZARyUQSIAd0m9hU2TDttEexhtgXHT6xNadfLJF/vlYSwniWM0YVPgIbokKbxs3bH8QBedfUGD4iPA6hOz2K/tNNLECE17qpdarHvY5MKC1sTkfyK1dTvmVi+7P1b9UuBlY1d',1798893172302365,1798896772313439,'ada','checked',1798893172323174);
INSERT INTO "holds" VALUES('apr_9d4a7a3c38987c73a8f0','default','b026e14e529c8a62fddababcafbed652','pending','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','rule `transfers` matches','transfers','','','','evt_c6fb6587ea3f_40','7ca3f4132bff:hold:5T4ffAZQIZaPzfn54HlX9Aq4tM5g9uo+aWR3Z0AK8MhukUS3TE45x+drADILBryk2zLQcBwlg+CzZK0J4XPwuFSetu3n/BWlTCC/yLlhHA==',1798893172325333,1798896772325636,'','',NULL);
INSERT INTO "holds" VALUES('apr_7d231f3b3a450b614391','default','fcb7c07b2be1a39e36abb56fe8ee4809','pending','key_f5a78c8a674865573bad','support-bot','api-run','mcp','mcp__bank__wire','rule `transfers` matches','transfers','','','','evt_f0e8cb51da97_41','7ca3f4132bff:hold:JAtI4tNRZeXViE7qM4hgTda2yB6cWhlJelhjNrtttLxgxbJhbSvhn9FtB6aVVlGRfVz/RJX+Lzgz4bfwCg8e3+gwxjc1wCywSacFq0VR1g==',1798893172330592,1798896772330813,'','',NULL);
INSERT INTO "holds" VALUES('apr_fec63da181a87087e487','default','07d3a6c7a08f51052072b24c4633123e','pending','local','policy-script','library-run','mcp','transfer','rule `transfers` matches','transfers','','','','evt_dc56507d35f0_42','7ca3f4132bff:hold:PMqmU8eR5nJTCJUIeHt2e3y7+nSPiFsZAztWy28+cyVmPojbnJk78FYIfIoWrWLy5GocZ8ANbiQ9RQuN0vPkrIw91EQiHA4nTz/1VzJiqA==',1798893172448937,1798896772455570,'','',NULL);
INSERT INTO "holds" VALUES('apr_69e3b927fdba23b4de7b','default','71e486829f7d392d83dbc937ddb7e58f','pending','local','paths-script','library-run','mcp','write_file','rule `live settings` matches','live settings','','','','evt_e207fe1f1fad_43','7ca3f4132bff:hold:FsyNfurXeWUQuVRxD23GTjx3v4S0hgJMFUY3dOdnNh5mici6HVUGYqNAioIZiuk6qgcHJj1YP8uhuFD5pfR7882ajYMz7zggaFjG8ZhoiNCCG+biRaucFzm+Ixh/3UwwhKrYBwuxaJaDfzzW24I=',1798893172609690,1798896772616156,'','',NULL);
INSERT INTO "holds" VALUES('apr_4607ba3acb6beb6c4bb8','default','5dec2fa3b360b149cf9a68c25d0c2f22','pending','local','claude-code','hook-run','mcp','Bash','rule `releases` matches','releases','','','','evt_1132508aa815_44','7ca3f4132bff:hold:QedptX7/pthT+2pYvYrEtKDDN1yaJ3w/LOjP4IyR6C7deAF9tbEcLnYMfcC9rpxYYTRp88POyy7cB0Hf7PzRjz08WzSphMtniVE3u99DasffVUEtDaBCHZfXndfPqWhZ6xhSuIhPjTR0L8/uoRqlrkJ43cuzqFlyYYGsDGQ=',1798893172758244,1798896772765432,'','',NULL);
INSERT INTO "holds" VALUES('apr_1b190b53471e4992371d','default','ab0970a405463276f7835de57dcd3c95','pending','key_f5a78c8a674865573bad','support-bot','hook-run','mcp','Bash','rule `releases` matches','releases','','','','evt_fe9db2e7d36c_45','7ca3f4132bff:hold:XSGjb+as7LE93t7xxk31mVjIDh930aEs7ogL+NCOYtj8Bjga48vmti0fhF8Dm13WhTNVPtzRoRZwYSRPAPK+uTFjEKqdExQGam6Ic+7ObaykcH6PsxfVoaCGizfVI7LK2fuPbWJbiLnDM8EWHrw83ZzFC5yqKLzdovYN1jo=',1798893172891125,1798896772891757,'','',NULL);
INSERT INTO "holds" VALUES('apr_3a07ef1602ab3f5cbf3f','default','1ceceea676ccf27414e60150f6281c40','rejected','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','rule `transfers` matches','transfers','','','','evt_d76dff235d43_46','7ca3f4132bff:hold:VVKxdnkpinfzztsR6kXMbioyIYck6bjw7xHPk78EDmJj6fdIn78v5gOiLTvmbex/U4dI/ry6nYPKNinbj1z1uAdhkUiUDEWzWCjxIGG3tUc=',1798893172900485,1798896772900776,'ada','checked',1798893172907177);
INSERT INTO "holds" VALUES('apr_b824a3cd7c253d260c57','default',NULL,'used','key_f5a78c8a674865573bad','support-bot','api-run','mcp','transfer','rule `transfers` matches','transfers','','','','evt_cea9c43a5542_48',NULL,1798893172909198,1798896772909462,'ada','checked',1798893172915386);
CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    until BIGINT NOT NULL
);
INSERT INTO "leases" VALUES('erase',1798893225126778);
INSERT INTO "leases" VALUES('prune',1798896770126778);
CREATE TABLE mcp_mail (
    address TEXT NOT NULL,
    label TEXT NOT NULL,
    body_encrypted TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (address, label)
);
CREATE TABLE mcp_pins (
    workspace TEXT NOT NULL,
    server TEXT NOT NULL,
    source TEXT NOT NULL,
    tool TEXT NOT NULL,
    digest TEXT NOT NULL,
    definition TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    seen_at BIGINT NOT NULL,
    accepted_at BIGINT,
    accepted_by TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (workspace, server, source, tool, digest)
);
CREATE TABLE mcp_servers (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    connection_encrypted TEXT NOT NULL,
    enabled INTEGER NOT NULL DEFAULT 1,
    version BIGINT NOT NULL DEFAULT 1,
    status TEXT NOT NULL DEFAULT 'unknown',
    status_detail TEXT NOT NULL DEFAULT '',
    checked_at BIGINT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace, name)
);
CREATE TABLE migrations (name TEXT PRIMARY KEY, applied_at BIGINT NOT NULL);
INSERT INTO "migrations" VALUES('0001_enforcement',1798893169275006);
INSERT INTO "migrations" VALUES('0002_people',1798893169276950);
INSERT INTO "migrations" VALUES('0003_relay',1798893169277472);
INSERT INTO "migrations" VALUES('0004_mcp',1798893169277931);
INSERT INTO "migrations" VALUES('0005_analysis',1798893169278146);
CREATE TABLE notice_targets (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    url_encrypted TEXT NOT NULL,
    secret_encrypted TEXT,
    topics TEXT NOT NULL DEFAULT '[]',
    enabled INTEGER NOT NULL DEFAULT 1,
    created_at BIGINT NOT NULL,
    UNIQUE (workspace, name)
);
CREATE TABLE noticed_anomalies (
    workspace TEXT NOT NULL,
    id TEXT NOT NULL,
    erase_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, id)
);
CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    target_id TEXT NOT NULL,
    notice TEXT NOT NULL,
    rank INTEGER NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    due_at BIGINT,
    attempts INTEGER NOT NULL DEFAULT 0,
    last_error TEXT NOT NULL DEFAULT ''
);
CREATE TABLE owed_results (
    turn TEXT PRIMARY KEY,
    results_encrypted TEXT NOT NULL,
    erase_at BIGINT NOT NULL
);
CREATE TABLE pairs (
    digest TEXT NOT NULL,
    position BIGINT NOT NULL,
    at BIGINT NOT NULL,
    amounts TEXT NOT NULL,
    approval_id TEXT NOT NULL,
    PRIMARY KEY (digest, position)
) WITHOUT ROWID;
CREATE TABLE policies (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    enabled INTEGER NOT NULL DEFAULT 1,
    is_default INTEGER NOT NULL DEFAULT 0,
    file TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    deleted_at BIGINT
);
INSERT INTO "policies" VALUES('pol_39f05f60bf6ff3995ab4','default','shop',1,1,1,NULL,1798893170425202,1798893170425202,NULL);
CREATE TABLE policy_versions (
    policy_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    source TEXT NOT NULL,
    author TEXT NOT NULL,
    summary TEXT NOT NULL DEFAULT '',
    created_at BIGINT NOT NULL, rule_stamps TEXT NOT NULL DEFAULT '[]', rule_count BIGINT NOT NULL DEFAULT 0, default_verdict TEXT NOT NULL DEFAULT 'audit', shadow_mode INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (policy_id, version)
);
INSERT INTO "policy_versions" VALUES('pol_39f05f60bf6ff3995ab4',1,'{"name":"shop","default_verdict":"audit","rules":[{"id":"1","label":"no drops","tool":"drop_table","verdict":"deny"},{"id":"2","label":"mask mail","tool":"search","verdict":"sanitize","sanitize":{"presets":["email"]}},{"id":"3","label":"refund budget","tool":"refund","total":{"path":"arguments.amount","over":500},"verdict":"deny"},{"id":"4","label":"credit budget","tool":"credit","total":{"path":"arguments.amount","over":500,"window_seconds":86400},"per":"context.customer","verdict":"deny"},{"id":"5","label":"transfers","tool":["transfer","bank.wire"],"verdict":"pending_approval"},{"id":"6","label":"releases","tool":"Bash","when":{"arguments.command":{"runs":["make release"]}},"verdict":"pending_approval"},{"id":"7","label":"spend","verdict":"cap_cost","cap_cost_cents":100}]}','ada','Created',1798893170425202,'[[1,1,"2027-01-02T12:32:50.425202Z"],[2,1,"2027-01-02T12:32:50.425202Z"],[3,1,"2027-01-02T12:32:50.425202Z"],[4,1,"2027-01-02T12:32:50.425202Z"],[5,1,"2027-01-02T12:32:50.425202Z"],[6,1,"2027-01-02T12:32:50.425202Z"],[7,1,"2027-01-02T12:32:50.425202Z"]]',7,'audit',0);
CREATE TABLE rule_id_ranges (
    workspace TEXT NOT NULL,
    last_id BIGINT NOT NULL,
    policy_id TEXT NOT NULL,
    PRIMARY KEY (workspace, last_id)
);
INSERT INTO "rule_id_ranges" VALUES('default',7,'pol_39f05f60bf6ff3995ab4');
CREATE TABLE runs (
    workspace TEXT NOT NULL,
    run_id TEXT NOT NULL,
    key_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    denied BIGINT NOT NULL,
    held BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (workspace, run_id, key_id)
) WITHOUT ROWID;
CREATE TABLE secrets (
    generation BIGINT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);
INSERT INTO "secrets" VALUES(1,'7ca3f4132bff',1798893169279155);
CREATE TABLE settings (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (workspace, name)
);
INSERT INTO "settings" VALUES('default','served_url','"http://127.0.0.1:37261"');
CREATE TABLE sign_in_attempts (
    subject TEXT PRIMARY KEY,
    attempts BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE TABLE skills (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    tools TEXT NOT NULL DEFAULT '[]',
    mode TEXT NOT NULL DEFAULT 'allow',
    details TEXT NOT NULL DEFAULT '{}',
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace, name)
);
CREATE TABLE suspensions (
    workspace TEXT NOT NULL,
    agent TEXT NOT NULL,
    reason TEXT NOT NULL DEFAULT '',
    author TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, agent)
);
CREATE TABLE tallies (
    workspace TEXT NOT NULL,
    facet TEXT NOT NULL,
    seconds BIGINT NOT NULL,
    period BIGINT NOT NULL,
    value TEXT NOT NULL,
    verdict TEXT NOT NULL,
    calls BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, facet, seconds, period, value, verdict)
) WITHOUT ROWID;
CREATE TABLE tally_marks (
    workspace TEXT PRIMARY KEY,
    seq BIGINT NOT NULL
);
CREATE TABLE upstreams (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    url TEXT,
    public_only INTEGER NOT NULL,
    credential_encrypted TEXT,
    updated_at BIGINT NOT NULL,
    updated_by TEXT NOT NULL,
    PRIMARY KEY (workspace, name)
);
CREATE TABLE users (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    role TEXT NOT NULL,
    password_hash TEXT,
    oidc_subject TEXT,
    created_at BIGINT NOT NULL,
    UNIQUE (workspace, folded_name)
);
INSERT INTO "users" VALUES('usr_0b2d8663b80ae5c0d0df','default','ada','ada','admin',NULL,NULL,1798893170263685);
INSERT INTO "users" VALUES('usr_61879139768c53927ea7','default','rex','rex','reviewer',NULL,NULL,1798893170402365);
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    callback_secret_encrypted TEXT,
    epoch BIGINT NOT NULL DEFAULT 0,
    seq BIGINT NOT NULL DEFAULT 0,
    seal TEXT NOT NULL DEFAULT '',
    secret_id TEXT NOT NULL,
    anchor_seq BIGINT NOT NULL DEFAULT 0,
    anchor_seal TEXT NOT NULL DEFAULT '',
    checkpoint_at BIGINT NOT NULL DEFAULT 0
);
INSERT INTO "workspaces" VALUES('default','default',1798893169279199,NULL,11,50,'dd4c86eb9ec0a51bc044da0c4e0b79520ecd510926389b8c4d01c259e5ec485d','7ca3f4132bff',0,'',1798893173216517);
CREATE UNIQUE INDEX policies_by_name ON policies (workspace, name) WHERE deleted_at IS NULL;
CREATE UNIQUE INDEX policies_one_default ON policies (workspace) WHERE is_default = 1 AND deleted_at IS NULL;
CREATE INDEX outbox_in_order ON outbox (target_id, rank, created_at, id) WHERE due_at IS NOT NULL;
CREATE INDEX holds_by_time ON holds (workspace, created_at);
CREATE INDEX holds_by_state ON holds (workspace, state, created_at);
CREATE INDEX holds_live ON holds (workspace, key_id, expires_at) WHERE binding IS NOT NULL;
CREATE INDEX history_by_time ON history (series, at, ordinal);
CREATE INDEX history_by_position ON history (series, position, ordinal);
CREATE INDEX runs_by_recency ON runs (workspace, last_seq);
CREATE INDEX runs_by_agent ON runs (workspace, agent, last_seq);
CREATE INDEX credentials_by_user ON credentials (user_id);
CREATE INDEX held_replies_by_request ON held_replies (key_id, request);
CREATE INDEX held_replies_by_age ON held_replies (erase_at);
CREATE INDEX owed_results_by_age ON owed_results (erase_at);
CREATE INDEX mcp_mail_by_expiry ON mcp_mail (expires_at);
CREATE INDEX noticed_anomalies_by_erasure ON noticed_anomalies (erase_at);
COMMIT;
